"""`sourcefree audit ...`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from .. import simulations, vendor
from .options import Data, Device, Epochs, Epsilon, Json, Recipe, Seed, group
from .output import printable, show, table
from .reading import reads_data

app = group("See what crosses between vendor and client. A breach gives exit status 1.")


@app.command()
def boundary(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the messages and traces here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a vendor and clients on synthetic data, and check each rule."""
    audit, lines = simulations.audit_boundary(out), []
    for rule in audit.rules:
        lines.append(f"{rule.verdict.upper():10}{rule.rule}")
        lines += [
            f"  {each.verdict:10}{each.claim}" + f": {printable(each.detail)}" * bool(each.detail)
            for each in rule.checks
        ]
    lines += ["", "Everything that one client sent:", *(f"  {each}" for each in audit.sent)]
    show(as_json, audit, "\n".join(lines))
    raise Exit(not audit.passed)


@app.command()
@reads_data(but="channel_map")
def model(
    data: Data,
    model: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="Take its recipe and ε, and test its generator."),
    ] = None,
    recipe: Recipe = "default",
    epochs: Epochs = None,
    epsilon: Epsilon = None,
    references: Annotated[int, Option(help="Models that the stronger attack trains.")] = 4,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Measure what weights reveal about the labelled data that trained them."""
    options = {"model": model, "recipe": recipe, "epochs": epochs, "epsilon": epsilon}
    options |= {"references": references, "seed": seed, "device": device, **reading}
    audit = vendor.audit_model(data, **options)
    rows = [
        (
            name,
            "{:.3f} ({:.3f} to {:.3f})".format(each.auc, *each.auc_interval),
            "{:.1%} ({:.1%} to {:.1%})".format(each.found, *each.found_interval),
        )
        for name, each in audit.attacks.items()
    ]
    lines = [
        f"{audit.members:,} members and {audit.non_members:,} others, in {audit.runs:,} runs that "
        "share no samples. Chance is an AUC of 0.5, and 1% found.\n",
        table(["Attack", "AUC (95% interval)", "Found at 1% false positives"], rows) + "\n",
    ]
    if copies := audit.copies:
        lines.append(
            f"Generator: {copies.copies} near copies in {copies.generated:,} draws; "
            f"{copies.expected:.0f} would be natural."
        )
    verdict = "Passed: each AUC is 0.6 or less."
    if not audit.passed:
        verdict = "Failed: an AUC is clearly over 0.6, or the generator copies. See --epsilon."
    elif any(each.auc > 0.6 for each in audit.attacks.values()):
        verdict = "In doubt: an AUC is over 0.6, but not its whole interval. More data would tell."
    lines.append(verdict)
    show(as_json, audit, "\n".join(lines))
    raise Exit(not audit.passed)
