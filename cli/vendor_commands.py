"""`sourcefree vendor ...`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from .. import vendor
from ..vendor.service.messages import format_command
from .options import Data, Device, Epochs, Epsilon, Home, Json, Recipe, Seed, commas, group
from .output import printable, show, table
from .reading import reads_data

app = group("Train, sign and serve models.")

_Reference = Annotated[
    str, Argument(help="NAME@VERSION, or NAME for the version last trained or promoted.")
]


@app.command()
def init(
    home: Home,
    host: Annotated[
        list[str] | None,
        Option(help="A name of the server; repeatable. By default localhost and 127.0.0.1."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a home with new keys, or add hosts to one."""
    hosts = vendor.init(home, host or ())
    show(as_json, {"home": home, "hosts": hosts}, f"{home} is ready, for {', '.join(hosts)}.")


@app.command()
@reads_data(but="channel_map")
def train(
    data: Data,
    home: Home,
    name: Annotated[str, Option(help="The model's name. Its version rises by itself.")],
    recipe: Recipe = "default",
    epochs: Epochs = None,
    vectors: Annotated[
        str, Option(help="Channels that turn together: auto, none, or as in '0,1,2;3,4,5'.")
    ] = "auto",
    band: Annotated[
        str | None, Option(metavar="LOW-HIGH", help="A band-pass in Hz, which ships in the model.")
    ] = None,
    notch: Annotated[
        float | None, Option(metavar="HZ", help="A frequency that the model removes, such as 50.")
    ] = None,
    network: Annotated[
        str | None, Option(metavar="FILE.py:FUNCTION", help="It returns your own torch.nn.Module.")
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="FILE.safetensors", help="Keep the network as these give it.")
    ] = None,
    sequence: Annotated[
        str | None, Option(metavar="LAYER", help="The network's layer that gives features in time.")
    ] = None,
    classifier: Annotated[
        str | None, Option(metavar="LAYER", help="The network's layer that classifies.")
    ] = None,
    with_generator: Annotated[
        bool,
        Option("--with-generator", help="Also ship a generator, so that one snapshot is enough."),
    ] = False,
    epsilon: Epsilon = None,
    seed: Seed = 0,
    validate: Annotated[bool, Option(help="Score on held-out data, and select by it.")] = True,
    stage: Annotated[
        bool, Option("--stage", help="Sign and store it, but serve it only after `promote`.")
    ] = False,
    device: Device = "auto",
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Train on labelled data, then sign and publish the model.

    A model that is at chance, clearly worse than the served one, or has other channels or classes
    is staged instead: see `promote`.
    """
    done = vendor.train(
        data,
        home=home,
        name=name,
        recipe=recipe,
        epochs=epochs,
        vectors=vectors,
        band=band,
        notch=notch,
        network=network,
        weights=weights,
        sequence=sequence,
        classifier=classifier,
        with_generator=with_generator,
        epsilon=epsilon,
        seed=seed,
        validate=validate,
        stage=stage,
        device=device,
        **reading,
    )
    config, checked = done.model.config, done.validation
    validation = "not measured" + validate * ", as no subjects or times could be held out"
    if weights:
        validation = "not measured, as the weights may have seen all of this data"
    if checked:
        validation = f"macro-F1 {checked.macro_f1:.1f} on {checked.windows} windows"
        validation += f" of held-out {checked.held_out}"
        validation += ".\nNew subjects may score lower, since none could be held out" * (
            checked.held_out != "subjects"
        )
    if report := checked and checked.cross_validation:
        validation += (
            f".\nA new subject can expect a macro-F1 of {report.unadapted:.1f} before adapting and "
            f"{report.adapted:.1f} after, by {report.subjects} simulated clients.\n"
            f"Selected vote: {report.vote}. Policy: {report.policy}. "
            f"Temperature: {report.temperature:g}"
        )
    facts = {"windows": done.windows, "validation": checked or "not measured", **done.reading}
    facts["privacy"] = privacy = done.model.manifest.privacy
    validation += ".\nIt has a generator, which passed the test for copies" * with_generator
    if privacy:
        validation += f".\nPrivacy: ε = {privacy.epsilon:g} and δ = {privacy.delta:g}, for a window"
    reference, staged = done.release.reference, done.release.staged
    if staged:
        command = format_command("promote", reference, home)
        validation += f".\nClients do not get it, because {staged}. To serve it, run {command}"
    show(
        as_json,
        {**vars(done.release), **facts, **config.summarize()},
        f"{'Staged' if staged else 'Published'} {reference}: {len(config.classes)} classes, "
        f"from {done.windows} windows of {' × '.join(map(str, config.window_shape))}"
        f"{f' at {config.sample_rate:g} Hz' if config.sample_rate else ''}.\n"
        f"Channels: {printable(', '.join(config.channels))}.\nValidation: {validation}.",
    )


@app.command()
def serve(
    home: Home,
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Port 0 picks a free one.")],
    as_json: Json = False,
) -> None:
    """Serve the home's models over mutual TLS, until SIGTERM or Ctrl-C."""
    vendor.serve(home, listen, lambda at: show(as_json, {"address": at}, f"Serving on {at}."))


@app.command()
def invite(
    client: Annotated[str, Argument(help="The name that the client will be known by.")],
    home: Home,
    address: Annotated[str, Option(metavar="HOST:PORT", help="Where it reaches the server.")],
    out: Annotated[Path, Option(metavar="FILE", help="The invitation to write.")],
    models: Annotated[
        str | None, Option(metavar="A,B", help="The models that it may pull. By default, all.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write the secret file with which one client joins."""
    allowed = None if models is None else commas(models)
    expires = vendor.invite(client, home=home, address=address, out=out, models=allowed)
    show(
        as_json,
        {"client": client, "path": out, "expires": expires.isoformat()},
        f"Send {out} to {client} privately. It enrols one key, until {expires:%Y-%m-%d %H:%M} UTC."
        + f" It may pull only {models}." * bool(models),
    )


@app.command()
def export(
    name: Annotated[str, Argument(help="NAME or NAME@VERSION.")],
    home: Home,
    out: Annotated[Path, Option(metavar="MODEL", help="The file to write.")],
    as_json: Json = False,
) -> None:
    """Copy a signed model out, to carry by hand."""
    release = vendor.export(name, home=home, out=out)
    text = f"Wrote {release.name}@{release.version} to {out}."
    show(as_json, {**vars(release), "path": out}, text)


@app.command("list")
def list_releases(home: Home, as_json: Json = False) -> None:
    """List every version of every model."""
    releases = vendor.releases(home)
    rows = [
        (
            each.name,
            each.version,
            f"{each.size:,}",
            "" if each.macro_f1 is None else f"{each.macro_f1:.1f}",
            each.published,
            each.withdrawn or "",
            each.staged or "",
            ",".join(each.clients) if each.staged else "",
        )
        for each in releases
    ]
    header = ["Model", "Version", "Bytes", "Macro-F1", "Published", "Withdrawn", "Staged because"]
    show(as_json, {"models": releases}, table([*header, "Promoted to"], rows))


@app.command("clients")
def list_clients(home: Home, as_json: Json = False) -> None:
    """List each invited client's state, last version and last contact."""
    clients = vendor.list_clients(home)
    rows = [
        (
            each.name,
            each.state,
            "all" if each.models is None else ",".join(each.models),
            ",".join(f"{name}@{version}" for name, version in each.versions.items()),
            each.last_contact or "never",
            (each.expires or "")[:10],
        )
        for each in clients
    ]
    header = ["Client", "State", "May pull", "Last pulled", "Last contact", "Expires"]
    show(as_json, {"clients": clients}, table(header, rows))


@app.command("check")
def check_home(home: Home, as_json: Json = False) -> None:
    """Check that a pull from this home would succeed. The exit status is 1 if not."""
    health = vendor.check_home(home)
    lines = health.problems or [f"The home is healthy, and serves {', '.join(health.served)}."]
    show(as_json, health, "\n".join(lines))
    raise Exit(not health.healthy)


@app.command()
def promote(
    name: Annotated[str, Argument(help="NAME@VERSION.")],
    home: Home,
    clients: Annotated[
        str | None, Option(metavar="A,B", help="The clients that get it. By default, all.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Serve a staged or earlier version."""
    release = vendor.promote(name, home=home, clients=None if clients is None else commas(clients))
    audience = f"The clients {clients}" if release.staged else "Clients"
    show(as_json, release, f"Promoted {name}. {audience} now get it as {release.reference}.")


@app.command()
def revoke(
    client: Annotated[str, Argument(help="The name that it was invited under.")],
    home: Home,
    as_json: Json = False,
) -> None:
    """Refuse a client from its next call on."""
    vendor.revoke(client, home=home)
    show(as_json, {"client": client}, f"Revoked {client}. It keeps the models that it has.")


@app.command()
def withdraw(name: _Reference, home: Home, as_json: Json = False) -> None:
    """Recall a release, by publishing the weights before it as a new version."""
    done = vendor.withdraw(name, home=home)
    reference = done.withdrawn.reference
    lines = [f"{reference} was withdrawn already, so nothing changed."]
    if done.changed:
        lines = [f"Withdrew {reference}, and any version with its weights."]
    if done.replacement:
        lines.append(f"Published the weights before it as {done.replacement.reference}.")
    elif done.served:
        command = format_command("withdraw", done.served.reference, home)
        lines.append(f"Clients get {done.served.reference}. To withdraw that too, run {command}.")
    else:
        lines.append("No version is served now. A client stops choosing it after its next pull.")
    lines.append(f"To undo it, run {format_command('reinstate', reference, home)}.")
    show(as_json, done, "\n".join(lines))


@app.command()
def reinstate(name: _Reference, home: Home, as_json: Json = False) -> None:
    """Undo a withdrawal."""
    done = vendor.reinstate(name, home=home)
    reference = done.reinstated.reference
    text = f"Reinstated {reference}." if done.changed else f"{reference} is not withdrawn."
    served = done.served.reference if done.served else "no version"
    show(as_json, done, f"{text} Clients get {served} at their next pull.")


@app.command()
def rotate(home: Home, as_json: Json = False) -> None:
    """Replace the signing key. Clients follow by themselves."""
    signer = vendor.rotate(home)
    show(as_json, {"signer": signer}, f"The signing key is now {signer}. Back the home up again.")


@app.command("backup")
def create_backup(
    home: Home,
    out: Annotated[Path, Option(metavar="FILE.zip", help="The archive to write.")],
    as_json: Json = False,
) -> None:
    """Write the whole home to one file. The server may be running."""
    backup = vendor.create_backup(home=home, out=out)
    show(as_json, backup, f"Wrote {out}. It holds the private keys, so keep it secret.")


@app.command("restore")
def restore_backup(
    file: Annotated[Path, Argument(help="An archive from `vendor backup`.")],
    home: Home,
    as_json: Json = False,
) -> None:
    """Make a home from a backup."""
    done = vendor.restore_backup(file, home=home)
    lines = [
        f"Restored {home} as it was at {done.created}. Before you serve it:",
        "Repeat any later revocation of these clients, which have access: "
        f"{', '.join(done.clients) or 'none'}.",
        f"Repeat any later withdrawal of these models: {', '.join(done.served) or 'none'}.",
        "Then train or promote each model, since a client that holds a later version refuses "
        f"an earlier one. Versions continue from {done.next_version}.",
    ]
    show(as_json, done, "\n".join(lines))


@app.command()
def log(home: Home, as_json: Json = False) -> None:
    """List who pulled which version, and when."""
    pulls = vendor.log(home)
    rows = [(p.time, p.client, p.address, f"{p.name}@{p.version}", p.offset) for p in pulls]
    show(
        as_json, {"pulls": pulls}, table(["Time", "Client", "Address", "Model", "From byte"], rows)
    )
