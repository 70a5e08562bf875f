"""The rules of core/spec/job_rules.cc, for the API server.

e2e/cluster/test_schema.py keeps the two in agreement. The limit on a model's parameters is left to
the operator: CEL has no way to multiply a list.
"""

from scripts.generate.cel import FORBIDDEN, REQUIRED, require
from scripts.generate.schema import at
from scripts.generate.text import Json

_OWN_PROGRAM = "has(self.workers.command) && size(self.workers.command) > 0"
_MLP = "has(self.model) && has(self.model.mlp)"
_SYNTHETIC = "has(self.model) && has(self.model.synthetic)"
_RECOMMENDER = "has(self.model) && has(self.model.recommender)"
_SYNTHETIC_TABLES = (
    f"{_SYNTHETIC} && has(self.model.synthetic.tables) && size(self.model.synthetic.tables) > 0"
)
_NO_SERVERS = "has(self.parameterServers) && self.parameterServers.replicas == 0"


def add(spec: Json) -> None:
    _check_own_program(spec)
    _check_built_in_model(spec)
    _check_data(spec)
    _check_synthetic(at(spec, "model.synthetic"))
    _check_optimizer(at(spec, "optimizer"))
    _check_optimizer_of_tables(spec)
    _check_servers(spec)
    _check_upload(at(spec, "workers"))
    _check_mode(spec)
    _check_storage(at(spec, "storage"))
    _forbid(at(spec, "profile.range"), "to", "self.to < self.from", "must be at least `from`")


def _need(schema: Json, field: str, when: str, message: str) -> None:
    require(schema, f"has(self.{field}) || !({when})", message, field=field, reason=REQUIRED)


def _forbid(schema: Json, field: str, when: str, message: str) -> None:
    require(schema, f"!(has(self.{field}) && {when})", message, field=field, reason=FORBIDDEN)


def _check_own_program(spec: Json) -> None:
    command = at(spec, "workers.command")
    require(command, 'size(self) == 0 || self[0] != ""', "must start with a program's name")
    message = "cannot be given with workers.command, whose program decides it"
    for field in ("model", "data", "optimizer", "batchSize", "epochs", "steps"):
        _forbid(spec, field, _OWN_PROGRAM, message)


def _check_built_in_model(spec: Json) -> None:
    built_in = f"!({_OWN_PROGRAM})"
    for field in ("model", "optimizer", "batchSize"):
        _need(spec, field, built_in, "is required without workers.command")
    _forbid(spec, "gpu", built_in, "needs workers.command: built-in models use CPUs")
    _forbid(spec, "scriptRules", built_in, "needs workers.command")
    _need(spec, "steps", f"{built_in} && !has(self.epochs)", "a job needs epochs or steps")
    _forbid(spec, "steps", "has(self.epochs)", "cannot be given with epochs; choose one")
    _forbid(spec, "epochs", _SYNTHETIC, "a synthetic model has no data to pass over; use steps")
    too_many = "has(self.batchSize) && self.microBatches > self.batchSize"
    _forbid(spec, "microBatches", too_many, "must be at most batchSize")


def _has(path: str) -> str:
    """Whether a field is given, and each of its parents."""
    names = path.split(".")
    return " && ".join(f"has(self.{'.'.join(names[: i + 1])})" for i in range(len(names)))


def _check_data(spec: Json) -> None:
    _forbid(spec, "data", _SYNTHETIC, "a synthetic model takes no data")
    for model, chosen, right, wrong in [
        ("mlp", _MLP, "idx", "csv"),
        ("recommender", _RECOMMENDER, "csv", "idx"),
    ]:
        _need(spec, "data", f"!({_OWN_PROGRAM}) && {chosen}", f"is required by model.{model}")
        rule = f"!({chosen} && {_has(f'data.{wrong}')})"
        message = f"model.{model} reads data.{right}"
        require(spec, rule, message, field=f"data.{wrong}", reason=FORBIDDEN)


def _check_synthetic(model: Json) -> None:
    count = " + ".join(f"(has(self.{x}) ? size(self.{x}) : 0)" for x in ("tensors", "tables"))
    require(model, f"{count} > 0", "must not be empty without tables", field="tensors")
    most = at(model, "tensors")["maxItems"]
    message = f"a model may have at most {most} tensors and tables"
    require(model, f"{count} <= {most}", message, field="tables")

    table = at(model, "tables")["items"]
    ever_new = 'self.distribution == "new"'
    _forbid(table, "rows", ever_new, "cannot be given with distribution: new, whose ids never end")
    _need(table, "rows", f"!({ever_new})", "is required without distribution: new")
    _forbid(table, "distribution", f"{ever_new} && !self.keyed", "new needs keyed: true")
    _forbid(table, "admitAfter", "self.admitAfter > 1 && !self.keyed", "needs keyed: true")
    _forbid(table, "evictAfter", "!self.keyed", "needs keyed: true")


def _check_optimizer_of_tables(spec: Json) -> None:
    tables = f"({_RECOMMENDER} || {_SYNTHETIC_TABLES})"
    others = "cannot train tables; use sgd, adagrad or adam"
    for name, value, message in [
        ("adamw", None, others),
        ("rmsprop", None, others),
        ("sgd.momentum", "0.0", "must be 0 for a model with tables"),
        ("adam.amsgrad", "false", "must be false for a model with tables"),
    ]:
        field = f"optimizer.{name}"
        chosen = _has(field) + (f" && self.{field} != {value}" if value else "")
        require(spec, f"!({tables} && {chosen})", message, field=field, reason=FORBIDDEN)


def _check_servers(spec: Json) -> None:
    require(
        spec,
        f'!({_NO_SERVERS} && self.strategy in ["ps", "hybrid"])',
        "must be at least 1 with strategy ps or hybrid; allreduce needs no servers",
        field="parameterServers.replicas",
    )


def _check_upload(workers: Json) -> None:
    built_in = "(!has(self.command) || size(self.command) == 0)"
    _forbid(workers, "upload", built_in, "needs workers.command, which is run in it")
    message = "needs workers.upload, which holds that file"
    _forbid(workers, "requirements", "!has(self.upload)", message)


def _check_mode(spec: Json) -> None:
    for mode in ("async", "easgd", "diloco"):
        _forbid(spec, mode, f'self.mode != "{mode}"', f"needs mode: {mode}")
    sync = 'self.mode == "sync"'
    message = "must be fp32, unless the mode is sync"
    require(spec, f'{sync} || self.gradients == "fp32"', message, field="gradients")
    require(
        spec,
        f'{sync} || self.strategy in ["ps", "auto"]',
        "must be ps or auto, unless the mode is sync",
        field="strategy",
    )
    require(
        spec,
        f'{sync} || !({_NO_SERVERS} && self.strategy == "auto")',
        "must be at least 1, unless the mode is sync",
        field="parameterServers.replicas",
    )
    gradients = 'self.mode == "async" && (!has(self.async) || self.async.push == "gradient")'
    message = "has tables, which need mode: sync, or async with push: gradient"
    for field, tables in [
        ("model.recommender", _RECOMMENDER),
        ("model.synthetic.tables", _SYNTHETIC_TABLES),
    ]:
        rule = f"{sync} || ({gradients}) || !({tables})"
        require(spec, rule, message, field=field, reason=FORBIDDEN)


def _check_optimizer(optimizer: Json) -> None:
    sgd = at(optimizer, "sgd")
    for rule, field, message in [
        ("self.momentum > 0.0", "nesterov", "needs a momentum above 0"),
        ("self.dampening == 0.0", "dampening", "must be 0 with nesterov"),
    ]:
        require(sgd, f"!self.nesterov || {rule}", message, field=field)
    require(
        optimizer,
        'self.lrScaling == "none" || has(self.baseBatchSize)',
        "needs baseBatchSize, the batch size that lr was tuned for",
        field="lrScaling",
    )


def _check_storage(storage: Json) -> None:
    message = "cannot be given with claimName, whose claim is already made"
    for field in ("size", "storageClassName"):
        _forbid(storage, field, "has(self.claimName)", message)
    for field in ("claimName", "size", "storageClassName"):
        _forbid(storage, field, "has(self.url)", "cannot be given with url, which needs no claim")
    # So that a URL with a password in it is never stored.
    is_s3 = "self.matches('^s3://[a-z0-9][a-z0-9._-]{2,62}(/[^?]*)?$')"
    require(at(storage, "url"), is_s3, "expected s3://bucket/prefix, with no credentials or query")
