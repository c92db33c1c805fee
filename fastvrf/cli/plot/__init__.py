"""``fastvrf plot``. matplotlib is slow to import, so each command loads its figure itself."""

from typer import Typer

from fastvrf.cli.common.options import with_modules
from fastvrf.cli.plot import scores, uncertainty

app = Typer(help="Draw the papers' figures from runs.")
app.command()(with_modules(scores.fits))
app.command()(with_modules(scores.bases))
app.command()(with_modules(scores.shapes))
app.command()(scores.curves)
app.command()(with_modules(uncertainty.bands))
app.command()(with_modules(uncertainty.latent))
app.command()(with_modules(uncertainty.reliability))
