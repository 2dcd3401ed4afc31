"""`sourcefree client ...`"""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from .. import client
from ..common.errors import InputError
from .options import Data, Device, Epochs, Home, Json, Method, Seed, commas, group
from .output import printable, show, table
from .reading import reads_data
from .stream import print_stream

app = group("Join a vendor, adapt its models to private data, and predict.")

ModelPath = Annotated[Path, Option("--model", metavar="MODEL", help="A model file.")]
Signed = Annotated[str, Option("--model", help="NAME, NAME@VERSION or a signed file.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report.")]


@app.command()
def join(
    file: Annotated[Path, Argument(help="The vendor's invitation.")],
    home: Home,
    offline: Annotated[
        bool, Option("--offline", help="Pin the trust; connect to nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Pin the vendor's trust, and enrol a key of this home's own."""
    joined = client.join(file, home=home, offline=offline)
    text = f"Joined {joined.address} as {joined.client}."
    show(as_json, joined, "Pinned the vendor's trust, offline." if offline else text)


@app.command()
def pull(
    name: Annotated[str, Argument(help="NAME for the newest version, or NAME@VERSION.")],
    home: Home,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Also copy it here.")] = None,
    as_json: Json = False,
) -> None:
    """Download a model and check its signature."""
    pulled = client.pull(name, home=home, out=out)
    show(as_json, pulled, f"{pulled.name}@{pulled.version} is in {pulled.path}.")


@app.command()
@reads_data()
def adapt(
    data: Data,
    home: Home,
    model: Signed,
    out: Annotated[Path, Option(metavar="MODEL", help="The adapted model to write.")],
    method: Method = "auto",
    classes: Annotated[
        str | None, Option(metavar="all|A,B", help="The classes that the data holds, if you know.")
    ] = None,
    epochs: Epochs = None,
    alpha: Annotated[float | None, Option(help="The auxiliary task's weight.")] = None,
    mask_ratio: Annotated[float | None, Option(help="The share that imputation hides.")] = None,
    each: Annotated[
        bool,
        Option(
            "--each",
            help="A model for each subject or sub-directory; outputs are then directories.",
        ),
    ] = False,
    report: Report = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Adapt the vendor's model to unlabelled data, on this machine."""
    options = {"home": home, "out": out, "report": report, "method": method, "epochs": epochs}
    options |= {"alpha": alpha, "mask_ratio": mask_ratio, "seed": seed, "device": device, **reading}
    options["classes"] = classes
    if each:
        done = {name: d.summary() for name, d in client.adapt_each(model, data, **options).items()}
        text = "\n\n".join(f"{printable(name)}: {_account(facts)}" for name, facts in done.items())
        show(as_json, {"models": done}, text)
    else:
        facts = client.adapt(model, data, **options).summary()
        show(as_json, facts, _account(facts))


def _account(facts: dict[str, Any]) -> str:
    verdict = "Kept the vendor's model" if facts["kept_vendor_model"] else "Adapted"
    after = facts["shares_after"]
    rows = [(name, f"{s:.0%}", f"{after[name]:.0%}") for name, s in facts["shares_before"].items()]
    stages = "".join(
        f"  {'kept   ' if each['kept'] else 'dropped'}  {each['stage']}"
        f": {printable(each['reason'])}\n"
        for each in facts["stages"]
    )
    look = "unlike anything" if facts["looks_unfamiliar"] else "like data"
    return (
        f"{verdict}, because {printable(facts['reason'])}.\n{stages}\n"
        f"{table(['Class', 'Before', 'After'], rows)}\n\n"
        f"{facts['changed']:,} of {facts['windows']:,} predictions changed.\n"
        f"The data looks {look} that the model knows: "
        f"{facts['unfamiliar_share']:.0%} of its windows are unfamiliar.\n"
        f"Wrote {facts['path']}, from {facts['name']}@{facts['version']}."
    )


@app.command()
@reads_data()
def suggest(
    data: Data,
    model: ModelPath,
    count: Annotated[int, Option(help="How many windows; about two for each class.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="The table to fill in.")],
    report: Report = None,
    device: Device = "auto",
    as_json: Json = False,
    **reading: Any,
) -> None:
    """List the windows that are most worth labelling."""
    options = {"count": count, "out": out, "report": report, "device": device, **reading}
    windows = client.suggest(model, data, **options).windows.tolist()
    text = f"Wrote {len(windows)} windows to {out}. Fill in its label column for `calibrate`."
    show(as_json, {"windows": windows, "path": out}, text)


@app.command()
@reads_data()
def calibrate(
    data: Data,
    model: ModelPath,
    out: Annotated[Path, Option(metavar="MODEL", help="The calibrated model to write.")],
    labels: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Labelled windows or time spans.")
    ] = None,
    all_of: Annotated[
        str | None, Option(metavar="CLASS", help="The class of all the data, such as healthy.")
    ] = None,
    new_classes: Annotated[
        str, Option(metavar="A,B", help="New classes whose names resemble the model's.")
    ] = "",
    device: Device = "auto",
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Correct a model with a few labels, which stay on this machine."""
    options = {"labels": labels, "all_of": all_of, "out": out, "device": device, **reading}
    result = client.calibrate(model, data, new_classes=commas(new_classes), **options)
    facts = {key: value for key, value in vars(result).items() if key != "model"}
    counts = table(["Class", "Labelled windows"], list(result.label_counts.items()))
    show(as_json, facts, f"{counts}\n\nWrote {out}.")


@app.command()
@reads_data()
def extrapolate(
    snapshots: Annotated[
        list[Path],
        Argument(metavar="SNAPSHOT", help="Files or directories, oldest first."),
    ],
    home: Home,
    model: Signed,
    out: Annotated[Path, Option(metavar="DIR", help="For the models and a picture.")],
    steps: Annotated[int | None, Option(help="How many steps past the newest snapshot.")] = None,
    times: Annotated[
        str | None, Option(metavar="T,T", help="Each snapshot's date, or its time as a number.")
    ] = None,
    at: Annotated[
        str | None, Option(metavar="T,T", help="The times to prepare for, in place of --steps.")
    ] = None,
    transformer: Annotated[
        Literal["auto", "operator", "dotra", "dotra-paper", "cyclegan"],
        Option(help="auto trains DoTra, for minutes, only if no operator fits."),
    ] = "auto",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Prepare a model for each step of drift to come."""
    options = {"steps": steps, "home": home, "out": out, "transformer": transformer, "seed": seed}
    dates = {
        "times": None if times is None else commas(times),
        "at": None if at is None else commas(at),
    }
    done = client.extrapolate(model, snapshots, **options, **dates, device=device, **reading)
    keys = "verdict", "reason", "transformer", "explained", "back_test", "times", "trusted_until"
    facts = {key: getattr(done, key) for key in keys}
    lines = [f"{printable(done.reason)}."]
    if done.back_test is not None:
        lines.append(f"Back-test: the change before predicts {done.back_test:.0%} of the last one.")
    if done.verdict != "drift" and len(done.models) > 1:
        lines.append(
            "Every step has the present model."
            if done.models[1] is done.models[0]
            else "step-0 serves the newest snapshot. In later steps, the vendor's model votes too."
        )
    if done.trusted_until != done.times[0]:
        lines.append(f"The evidence reaches from {done.times[0]} to {done.trusted_until}.")
    else:
        lines.append(f"The snapshots say nothing of how the data changes after {done.times[0]}.")
    names = ", ".join(f"step-{index} for {time}" for index, time in enumerate(done.times))
    lines.append(f"Wrote {names}, and drift.png, in {out}.")
    show(as_json, {**facts, "path": out}, "\n".join(lines))


@app.command()
@reads_data()
def predict(
    data: Data,
    model: ModelPath,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="The table to write.")] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class.")
    ] = False,
    device: Device = "auto",
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Write a label, a confidence and a status for each window.

    With - as the data, read rows from stdin, and print a line as each window ends.
    """
    if data == [Path("-")]:
        if out or as_json:
            raise InputError("A stream prints CSV on stdout", "Leave out --out and --json")
        print_stream(client.PredictionStream(model, device=device, **reading), probabilities)
        return
    if out is None:
        raise InputError("--out is missing", "Name the table to write, or give - to read stdin")
    predictions = client.predict(
        model, data, out=out, probabilities=probabilities, device=device, **reading
    )
    windows, shares = predictions.windows, predictions.status_shares
    facts = {"windows": len(windows), "status_shares": shares, "path": out}
    flagged = "".join(f" {s.capitalize()}: {v:.1%}." for s, v in shares.items() if v and s != "ok")
    text = f"Wrote {len(windows)} predictions to {out}.{flagged}"
    show(as_json, facts | windows.summarize_reading(), text)


@app.command()
@reads_data()
def evaluate(
    data: Data,
    model: ModelPath,
    report: Report = None,
    device: Device = "auto",
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Score a model on labelled data, in percent."""
    scores = client.evaluate(model, data, report=report, device=device, **reading)
    facts = dict(vars(scores))
    facts |= facts.pop("reading")
    kappa = "undefined" if scores.kappa is None else f"{scores.kappa:.3f}"
    recalls = [(name, f"{recall:.1f}") for name, recall in scores.recall.items()]
    show(
        as_json,
        facts,
        f"Macro-F1 {scores.macro_f1:.1f}, accuracy {scores.accuracy:.1f}, kappa {kappa}, "
        f"calibration error {scores.calibration_error:.1f}, on {scores.windows} windows.\n\n"
        + table(["Class", "Recall"], recalls),
    )


@app.command()
def export(
    model: Annotated[Path, Argument(help="A model file.")],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    as_json: Json = False,
) -> None:
    """Write a model as ONNX, with its scaling inside."""
    show(as_json, {"path": client.export(model, out)}, f"Wrote {out}.")


@app.command()
@reads_data()
def run(
    home: Home,
    model: Signed,
    data: Annotated[Path, Option(metavar="DIR", help="The directory that files arrive in.")],
    out: Annotated[Path, Option(metavar="DIR", help="For predictions and adapted models.")],
    interval: Annotated[float, Option(help="Seconds between calls to the vendor.")] = 300,
    settle: Annotated[float, Option(help="Seconds for which a file must not change.")] = 10,
    keep_mb: Annotated[
        float | None, Option(help="Past this, remove the oldest results. By default, keep all.")
    ] = None,
    once: Annotated[bool, Option("--once", help="Do the files that are there, and end.")] = False,
    method: Method = "auto",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Follow new model versions and new files, until SIGTERM or Ctrl-C."""
    options = {"interval": interval, "settle": settle, "keep_mb": keep_mb, "once": once}
    options |= {"method": method, "seed": seed, "device": device, **reading}
    client.run(model, home=home, data=data, out=out, **options)
    show(as_json, {"path": out}, f"The results are in {out}.")


@app.command()
def log(home: Home, as_json: Json = False) -> None:
    """List every request that this home has sent."""
    requests = client.log(home)
    rows = [(r["time"], r["address"], r["call"], r["fields"], r["metadata"]) for r in requests]
    header = ["Time", "To", "Call", "Fields", "Metadata"]
    show(as_json, {"requests": requests}, table(header, rows))


@app.command("status")
def show_status(home: Home, as_json: Json = False) -> None:
    """Report the home's last contact and its nodes. The exit status is 1 if there is a problem."""
    status = client.get_status(home)
    rows = [
        (node.out, "yes" if node.running else "no", node.model or "", node.backlog, node.rejected)
        for node in status.nodes
    ]
    lines = [f"Last contact with the vendor: {status.last_contact or 'never'}."]
    lines += [table(["Node", "Running", "Model", "Backlog", "Rejected"], rows)] * bool(rows)
    show(as_json, status, "\n".join([*lines, *map(printable, status.problems)]))
    raise Exit(not status.healthy)
