// Events: how each kind is called and drawn, the spans between them, and their list.

const CROSS = "M-3.5,-3.5L3.5,3.5M-3.5,3.5L3.5,-3.5";
const KINDS = {
  started: { word: "started", tone: "routine" },
  joined: { word: "joined", tone: "routine", routine: true },
  left: { word: "left", tone: "routine" },
  lost: { word: "lost", tone: "fault", glyph: CROSS },
  restarted: { word: "restarted", tone: "fault", glyph: CROSS },
  straggling: { word: "straggling", tone: "warn" },
  recovered: { word: "recovered", tone: "good" },
  rolled_back: { word: "rolled back", tone: "rollback", glyph: "M-4,0L3,-4L3,4Z" },
  checkpoint: { word: "checkpoint", tone: "checkpoint", glyph: "M-2.5,0L0,-2.5L2.5,0L0,2.5Z", routine: true },
  skipped: { word: "skipped", tone: "warn" },
  revised: { word: "revised", tone: "warn" },
  mismatch: { word: "mismatch", tone: "fault", glyph: CROSS },
  quarantined: { word: "quarantine", tone: "fault", glyph: CROSS },
  ended: { word: "ended", tone: "routine" },
};

const takesJobUp = ({ kind, process }) =>
  kind === "started" || (kind === "restarted" && process === "coordinator-0");

// When each process was a straggler, or gone. A span that has yet to end has no `until`.
function spansOf(events) {
  const spans = [];
  const open = new Map();
  for (const event of events) {
    const ofAll = takesJobUp(event) || event.kind === "ended";
    for (const process of ofAll ? [...open.keys()] : [event.process]) {
      if (open.has(process)) open.get(process).until = event;
      open.delete(process);
    }
    if (event.kind !== "straggling" && event.kind !== "lost") continue;
    const tone = event.kind === "lost" ? "gone" : event.cause === "slow" ? "slow" : "silent";
    spans.push({ since: event, tone });
    open.set(event.process, spans.at(-1));
  }
  return spans;
}

const spanEnds = ({ since, until }, axis) =>
  [axis.x(axis.of(since)), until ? axis.x(axis.of(until)) : axis.right];

function drawSpan(span, axis, y, height) {
  const [from, to] = spanEnds(span, axis);
  return svg("rect", { class: `span ${span.tone}`, x: from, width: Math.max(to - from, 1), y, height });
}

// Glyphs at `y`, and for all but checkpoints a line down to `bottom`. Of a crowd, only the first.
function drawMarks(events, axis, y, bottom = y) {
  const taken = new Map();
  const marks = [];
  for (const event of events) {
    const { glyph, tone, routine } = KINDS[event.kind];
    const x = axis.x(axis.of(event));
    if (!glyph || Math.abs(x - taken.get(tone)) < 8) continue;
    taken.set(tone, x);
    // A rollback follows a fault at once, and would hide it.
    const at = tone === "rollback" && bottom > y ? y + 11 : y;
    const line = routine || bottom === y ? [] : [svg("line", { y1: 6, y2: bottom - at })];
    const attributes = { class: `mark ${tone}`, transform: `translate(${x},${at})` };
    marks[routine ? "unshift" : "push"](svg("g", attributes, ...line, svg("path", { d: glyph })));
  }
  return marks;
}

// For a tip: the marks at this pixel.
const eventsNear = (events, axis, pixel) =>
  events
    .filter((event) => KINDS[event.kind].glyph && Math.abs(axis.x(axis.of(event)) - pixel) <= 5)
    .slice(-4)
    .map((event) => html("div", { class: KINDS[event.kind].tone }, event.text));

function listEvents(view, axis) {
  const wanted = view.events.filter(({ kind }) => byId("routine").checked || !KINDS[kind].routine);
  const rows = wanted.reverse().map((event) =>
    html(
      "tr",
      { class: KINDS[event.kind].tone },
      html("td", {}, clock(event.time)),
      html("td", {}, duration(Math.round(10 * axis.elapsed(event.time)) / 10)),
      html("td", {}, `step ${whole(event.step)}`),
      html("td", { class: "kind" }, KINDS[event.kind].word),
      html("td", {}, event.text),
    ),
  );
  show(byId("events"), rows.length > 0 ? rows : [html("tr", {}, html("td", {}, "None."))]);
  const omitted = view.eventCount - view.events.length;
  show(byId("omitted"), omitted > 0 ? [`${whole(omitted)} older ones are only in events.jsonl`] : []);
}
