"""``fastvrf plot``. matplotlib is slow to import, so each command loads its figure itself."""

from typer import Typer

from fastvrf.cli.common.help import Command, Group
from fastvrf.cli.common.options import with_modules
from fastvrf.cli.plot import scores, uncertainty

app = Typer(cls=Group, help="Draw the papers' figures from runs.")
app.command(cls=Command)(with_modules(scores.fits))
app.command(cls=Command)(with_modules(scores.bases))
app.command(cls=Command)(with_modules(scores.shapes))
app.command(cls=Command)(scores.curves)
app.command(cls=Command)(with_modules(uncertainty.bands))
app.command(cls=Command)(with_modules(uncertainty.latent))
app.command(cls=Command)(with_modules(uncertainty.reliability))
