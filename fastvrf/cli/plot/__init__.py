"""``fastvrf plot``. matplotlib is slow to import, so each command loads its figure itself."""

from typer import Typer

from fastvrf.cli.plot import scores, uncertainty

app = Typer(help="Draw the papers' figures from runs.")
app.command()(scores.fits)
app.command()(scores.bases)
app.command()(scores.shapes)
app.command()(scores.curves)
app.command()(uncertainty.bands)
app.command()(uncertainty.latent)
app.command()(uncertainty.reliability)
