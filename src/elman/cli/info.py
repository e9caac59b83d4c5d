"""`elman info`."""

from elman.analysis.report.summary import summary_rows
from elman.cli.flags import Json, ModelFile
from elman.cli.output import print_json, print_rows
from elman.tasks import load

EXAMPLE = "plays.elman"


def command(model: ModelFile, json: Json = False) -> None:
    """Describe a model file."""
    facts = load(model).info()
    if json:
        print_json(facts)
    else:
        print_rows(summary_rows(facts))
