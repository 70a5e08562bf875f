"""The dashboard of one job, with a section for each question that people ask of it.

Only Kubernetes' names are variables. What users name freely, such as logged values and tables,
appears in legends and never in a query. Series are aggregated, so that a line goes on when its pod
is replaced, and the operator's replicas count once.
"""

from scripts.generate import grafana
from scripts.generate.grafana import Panel, graph, names, stat, timeline
from scripts.generate.text import Json

UID = "paceline-job"
STATE_COLOURS = {
    "Starting": "blue",
    "Running": "green",
    "Restarting": "orange",
    "Suspending": "purple",
    "Suspended": "purple",
    "Succeeded": "dark-green",
    "Failed": "red",
}
_PHASE_COLOURS = {
    "data": "purple",
    "compute": "green",
    "push": "blue",
    "wait": "red",
    "apply": "yellow",
    "pull": "light-blue",
}
_PROCESS = "{{role}}-{{index}}"


def _of(metric: str, role: str = "") -> str:
    only = f', role="{role}"' if role else ""
    return f'{metric}{{namespace="$namespace", training_job="$job"{only}}}'


def _rate(metric: str, role: str = "") -> str:
    return f"rate({_of(metric, role)}[$__rate_interval])"


def _latest(metric: str) -> str:
    return f"max({_of(metric, 'coordinator')})"


def _kept(name: str) -> str:
    """The coordinator's figure, or the operator's, which outlives the job's pods."""
    return f"({_latest(f'paceline_{name}')} or max({_of(f'paceline_operator_job_{name}')}))"


_STEP_RATE = f"sum({_rate('paceline_steps_total', 'coordinator')})"
_STATE = f"max by (state) ({_of('paceline_state')} == 1)"
_RESTARTS = _of("paceline_restarts_total")
_STRAGGLERS = f"max by (process, cause) ({_of('paceline_straggler')})"


def _progress() -> list[list[Panel]]:
    step, planned = _kept("step"), _kept("planned_steps")
    state = f"max by (state) ({_of('paceline_operator_job_state')} == 1) or on () {_STATE}"
    figures = [
        names("State", "As in kubectl get.", state, ["state"], colours=STATE_COLOURS, empty="Gone"),
        stat("Step", "The last that was committed.", {"step": step}),
        stat(
            "Done",
            "Of the planned steps: for a program, those of its loops so far.",
            {"done": f"{step} / {planned}"},
            "percentunit",
        ),
        stat(
            "Time left",
            "At the present speed.",
            {"left": f"({planned} - {step}) / ({_STEP_RATE} > 0)"},
            "dtdurations",
        ),
        stat(
            "Since the last step",
            "As of the last scrape.",
            {"age": seconds_since_step(_of("paceline_last_step_timestamp_seconds"), "min")},
            "s",
            levels={60: "orange", 600: "red"},
        ),
        stat(
            "Goodput",
            "The share of the job's time that went into steps that were kept.",
            {"goodput": _latest("paceline_goodput_ratio")},
            "percentunit",
            levels={0: "red", 0.5: "orange", 0.9: "green"},
        ),
        stat("Workers", "Those that take part.", {"workers": _latest("paceline_workers")}),
        names(
            "Stragglers",
            "The processes that hold the job back now.",
            _STRAGGLERS,
            ["process", "cause"],
            empty="None",
        ),
    ]
    graphs = [
        graph(
            "Steps",
            "A drop is a return to the checkpoint.",
            {"step": step, "checkpoint": _latest("paceline_checkpoint_step")},
            from_zero=False,
        ),
        graph(
            "Loss",
            "Of the last step before each scrape.",
            {"loss": _latest("paceline_loss")},
            from_zero=False,
        ),
        graph(
            "Samples a second",
            "Over all workers.",
            {"samples": f"sum({_rate('paceline_samples_total')})"},
        ),
    ]
    return [figures, graphs]


def seconds_since_step(series: str, aggregation: str) -> str:
    """Counted to the scrape and not to now, so that a long scrape interval is not a stall."""
    return f"{aggregation} (clamp_min(timestamp({series}) - {series}, 0))"


def _slow_workers() -> list[list[Panel]]:
    pace = _of("paceline_micro_batch_seconds")
    panels = [
        graph(
            "Time for a micro-batch",
            "By trainer, the slowest first.",
            {"worker-{{index}}, trainer {{trainer}}": f"max by (index, trainer) ({pace})"},
            "s",
            ranked=True,
        ),
        graph(
            "Micro-batches a second",
            "A slow worker's share goes to the others.",
            {"worker-{{index}}": f"sum by (index) ({_rate('paceline_micro_batches_total')})"},
            stacked=True,
        ),
        timeline(
            "When each straggled",
            "slow: it takes much longer than the others. stuck: a trainer does not finish."
            " silent: it has missed heartbeats.",
            {"{{process}} {{cause}}": _STRAGGLERS},
            {1: ("straggling", "red")},
            empty="No stragglers",
        ),
    ]
    return [panels]


def _stops() -> list[list[Panel]]:
    up, ready = (f"max by (role, index) ({_of(name)})" for name in ("up", "paceline_ready"))
    repeats = _rate("paceline_micro_batches_repeated_total")
    timelines = [
        timeline(
            "The coordinator's state",
            "While the step is overdue, `kubectl describe trainingjob` says whom it awaits.",
            {
                "{{state}}": _STATE,
                "step": f"2 + {_latest('paceline_stalled')}",
            },
            {1: ("in this state", "blue"), 2: ("on time", "green"), 3: ("overdue", "red")},
        ),
        timeline(
            "Processes",
            "A gap is a process without a pod. One that does not answer is frozen or cut off.",
            {_PROCESS: f"{up} + {ready} or {up}"},
            {0: ("no answer", "red"), 1: ("not ready", "yellow"), 2: ("ready", "green")},
        ),
    ]
    graphs = [
        graph(
            "Restarts",
            "Since the job began, by cause.",
            {"{{component}} {{cause}}": f"max by (component, cause) ({_RESTARTS}) > 0"},
            empty="No restarts",
        ),
        graph(
            "Steps that were wasted",
            "Since this coordinator began.",
            {
                "replayed": _latest("paceline_steps_replayed_total"),
                "skipped": _latest("paceline_steps_skipped_total"),
                "loss not finite": _latest("paceline_nonfinite_losses_total"),
            },
        ),
        graph(
            "Micro-batches repeated a second",
            "Work that was given out again, by cause.",
            {"{{cause}}": f"sum by (cause) ({repeats})"},
            stacked=True,
        ),
    ]
    return [timelines, graphs]


def _phases(role: str, whose: str, empty: str) -> Panel:
    seconds, steps = (_rate(f"paceline_{name}_total", role) for name in ("phase_seconds", "steps"))
    return graph(
        f"A step of {whose}",
        "The mean over them all. The phases add up to the step's time.",
        {"{{phase}}": f"sum by (phase) ({seconds}) / on () group_left () (sum({steps}) > 0)"},
        "s",
        stacked=True,
        colours=_PHASE_COLOURS,
        empty=empty,
    )


def _time() -> list[list[Panel]]:
    buckets = f"sum by (le) ({_rate('paceline_step_duration_seconds_bucket')})"
    traffic = _rate("paceline_link_bytes_total")
    phases = [
        _phases("worker", "a worker", "No data"),
        _phases("ps", "a server", "No servers"),
    ]
    graphs = [
        graph(
            "A step's duration",
            "The percentiles are estimated from a histogram.",
            {
                "mean": f"1 / ({_STEP_RATE} > 0)",
                "median": f"histogram_quantile(0.5, {buckets})",
                "99th percentile": f"histogram_quantile(0.99, {buckets})",
            },
            "s",
        ),
        graph(
            "Traffic",
            "Over all processes of a role.",
            {
                "{{role}} {{direction}}, {{transport}}": (
                    f"sum by (role, direction, transport) ({traffic}) > 0"
                )
            },
            "binBps",
        ),
        graph(
            "CPU cores",
            "Without the trainers, which are processes of their own.",
            {_PROCESS: f"sum by (role, index) ({_rate('process_cpu_seconds_total')})"},
            ranked=True,
        ),
    ]
    return [phases, graphs]


def _training() -> list[list[Panel]]:
    panels = [
        graph(
            "Logged values",
            "What the trainers log besides the loss.",
            {"{{name}}": f"max by (name) ({_of('paceline_logged')})"},
            from_zero=False,
            empty="Nothing logged",
        ),
        graph(
            "Learning rate", "Of the last step.", {"rate": _latest("paceline_learning_rate")}, "sci"
        ),
        graph("Gradient norm", "Before clipping.", {"norm": _latest("paceline_gradient_norm")}),
        graph(
            "Staleness",
            "How many steps old a gradient's weights were. A sync job stays at 0.",
            {"steps": _latest("paceline_staleness")},
        ),
    ]
    return [panels]


def _checks() -> list[list[Panel]]:
    panels = [
        graph(
            "Micro-batches computed twice",
            "Over the job's life.",
            {"checked": _latest("paceline_checked_micro_batches_total")},
        ),
        graph(
            "What the checks have found",
            "The job's events say what differed, and on which node.",
            {
                "mismatches": _latest("paceline_mismatches_total"),
                "quarantined workers": _latest("paceline_quarantined_workers"),
            },
        ),
    ]
    return [panels]


def _resources() -> list[list[Panel]]:
    resident, trainers = (
        f"max by (role, index{more}) ({_of(metric)})"
        for metric, more in [
            ("process_resident_memory_bytes", ""),
            ("paceline_trainer_resident_memory_bytes", ", trainer"),
        ]
    )
    # Servers share a table's rows out, while each worker that has it has them all.
    rows = (
        f"sum by (table) ({_of('paceline_table_rows', 'ps')})"
        f" or max by (table) ({_of('paceline_table_rows', 'worker')})"
    )
    gpus = f"max by (index, trainer) ({_of('paceline_gpu_memory_used_bytes')})"
    memory = [
        graph(
            "Memory",
            "Resident. A worker and its trainers each count the memory that they share.",
            {_PROCESS: resident, _PROCESS + ", trainer {{trainer}}": trainers},
            "bytes",
        ),
        graph(
            "GPU memory",
            "What all processes hold of each trainer's GPU. PyTorch's cache counts as in use.",
            {
                "worker-{{index}}, trainer {{trainer}}": gpus,
                "the smallest GPU's size": f"min({_of('paceline_gpu_memory_total_bytes')})",
            },
            "bytes",
            empty="No GPUs",
        ),
        graph("Table rows", "Of each table.", {"{{table}}": rows}, empty="No tables"),
    ]
    checkpoints = [
        graph(
            "Checkpoint's age",
            "The work that a fault could cost.",
            {"age": _latest("paceline_checkpoint_age_seconds")},
            "s",
        ),
        graph(
            "Time to write a checkpoint",
            "Of the last one.",
            {"time": _latest("paceline_checkpoint_duration_seconds")},
            "s",
        ),
    ]
    return [memory, checkpoints]


def dashboard() -> Json:
    steps = '__name__=~"paceline_step|paceline_operator_job_step"'
    # The window reaches back over the time in which a job has no coordinator.
    before = f"max_over_time({_RESTARTS}[10m] offset $__interval)"
    restarted = f"max by (component, cause) ({_RESTARTS}) > max by (component, cause) ({before})"
    return grafana.dashboard(
        UID,
        "Paceline / Job",
        "One training job.",
        [
            grafana.variable("namespace", "namespace", f"{{{steps}}}"),
            grafana.variable("job", "training_job", f'{{{steps}, namespace="$namespace"}}'),
        ],
        {
            "Is it progressing?": _progress(),
            "Which worker is slow?": _slow_workers(),
            "Why has it stopped?": _stops(),
            "Where does a step's time go?": _time(),
            "How is it learning?": _training(),
            "Does it compute right?": _checks(),
            "Memory and checkpoints": _resources(),
        },
        [grafana.marks("Restarts", restarted, "{{component}} {{cause}}")],
    )
