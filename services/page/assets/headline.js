// The present: whether the job moves, who holds it back, and its figures.

const isOver = (status) => ["Succeeded", "Failed", "Stopped"].includes(status.state);

// Returns a tone, a few words, and why.
function verdict(status) {
  const { state, waiting, awaits, message } = status;
  const step = whole(status.step);
  if (state === "Succeeded") return ["good", `Succeeded after ${plural(status.step, "step")}`, ""];
  if (state === "Failed") return ["bad", `Failed at step ${step}`, message ?? ""];
  if (state === "Stopped") return ["idle", `Stopped at step ${step}`, message ?? ""];
  if (state === "Unfinished") {
    return ["idle", `Unfinished at step ${step}`, "When this was written, the job was still running or had been killed."];
  }
  const why = waiting ? `Waiting: ${waiting}` : "";
  if (state !== "Running") return [state === "Recovering" ? "warn" : "usual", state, why];
  if (waiting) return ["bad", `Stalled after step ${step}`, why];
  const open = `At the last heartbeat: ${awaits || "no step was open"}`;
  const { length } = status.stragglers;
  return length > 0 ? ["warn", `Training, with ${plural(length, "straggler")}`, open] : ["good", "Training", open];
}

function showVerdict(tone, words, reason, name) {
  byId("headline").className = `card ${tone}`;
  byId("headline").hidden = false;
  show(byId("state"), [words]);
  show(byId("reason"), reason ? [reason] : []);
  document.title = [words, name, "Paceline"].filter(Boolean).join(" · ");
}

function figuresOf(view, axis) {
  const { status, buckets } = view;
  const count = (...kinds) => view.events.filter((event) => kinds.includes(event.kind)).length;
  const moving = view.now && !isOver(status);
  const checkpoint = status.checkpointStep ?? view.events.findLast((e) => e.kind === "checkpoint")?.step;
  const rate = moving ? status.samplesPerSecond : sum(buckets.samples) / sum(axis.took);
  const stepSeconds = moving ? 1 / status.stepsPerSecond : sum(axis.took) / sum(buckets.steps);
  const known = (value, format) => (Number.isFinite(value) ? format(value) : null);
  const some = (value) => (value > 0 ? whole(value) : null);
  return [
    ["Loss", known(status.loss ?? view.loss.mean.at(-1), figure)],
    ...Object.entries(status.metrics).map(([name, value]) => [name, figure(value)]),
    ["Samples a second", known(status.waiting ? 0 : rate || NaN, figure)],
    ["Time a step", known(stepSeconds, duration)],
    ["Goodput", known(status.goodput, percent)],
    ["Run time", duration(axis.seconds)],
    ["Last checkpoint", known(checkpoint, (step) => `step ${whole(step)}`)],
    ["Restarts", whole(count("restarted"))],
    ["Rollbacks", whole(count("rolled_back"))],
    ["Checked micro-batches", some(status.checkedMicroBatches)],
    ["Mismatches", some(count("mismatch"))],
    ["Quarantined workers", some(status.quarantines.length)],
    ["Skipped steps", some(sum(buckets.skipped))],
    ["Non-finite losses", some(sum(buckets.nonfinite))],
  ].filter(([, value]) => value !== null);
}

function showHeadline(view, axis) {
  const { status } = view;
  showVerdict(...verdict(status), status.name);
  show(byId("name"), [status.name ?? ""]);
  const about = [
    status.strategy && `strategy ${status.strategy}`,
    view.now ? plural(status.workers ?? 0, "worker") : "report",
  ];
  show(byId("about"), [about.filter(Boolean).join(" · ")]);

  const position = [`step ${whole(status.step)}` + (status.steps ? ` of ${whole(status.steps)}` : "")];
  if (status.state === "Running" && !status.waiting && status.steps && status.stepsPerSecond > 0) {
    position.push(`${duration(Math.ceil((status.steps - status.step) / status.stepsPerSecond))} left`);
  }
  show(byId("position"), [position.join(" · ")]);
  Object.assign(byId("progress"), { hidden: !status.steps, max: status.steps || 1, value: status.step });

  const item = (tone, label, text) => html("li", { class: tone }, html("b", {}, label), text);
  show(
    byId("stragglers"),
    status.stragglers.map(({ cause, text }) => item(cause, sentence(cause), text)),
  );
  const warnings = [...view.notices, ...status.warnings].map((text) => item("warn", "Warning", text));
  if (view.shareRead < 1) warnings.push(item("usual", "Reading the ledger", percent(view.shareRead)));
  show(byId("warnings"), warnings);
  show(
    byId("figures"),
    figuresOf(view, axis).map(([name, value]) =>
      html("div", {}, html("dt", { title: name }, name), html("dd", {}, value)),
    ),
  );
}

// `view` is the last that came, if any did.
function showSilence(view) {
  if (view && isOver(view.status)) return;
  const heard = view ? `It was last heard at ${clock(view.now)}, at step ${whole(view.status.step)}. ` : "";
  const advice = "This page keeps asking. If the job has ended, `paceline report` shows all of it.";
  showVerdict("idle", "The coordinator does not answer", heard + advice, view?.status.name);
  show(byId("stragglers"), []);
  show(byId("position"), []);
}
