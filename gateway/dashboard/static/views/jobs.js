// Jobs: the list, and one job with its timeline, counters, logs and the line that it failed on.

import { get, look } from "../api.js";
import { h } from "../dom.js";
import { address, count, date, duration, plural, size, sum } from "../format.js";
import { now, redraw, state } from "../state.js";
import { badge, empty, facts, heading, meter, panel, pathLink, table } from "../widgets.js";
import { timeline } from "./timeline.js";

const TONES = { running: "info", succeeded: "good", failed: "bad", killed: "quiet" };

const stateBadge = (status) => badge(TONES[status.state], status.waiting_for ? "waiting" : status.state);

const took = (status) => duration((status.ended ?? now()) - status.submitted);

const hasNoMaster = () => state.nodes?.every((node) => node.role !== "jobmaster");

function listed(status) {
  const tasks = sum(status.phases.map((phase) => phase.tasks));
  const done = sum(status.phases.map((phase) => phase.done));
  return [
    status.id,
    h("a", { href: address("job", { id: status.id }) }, h("b", status.id)),
    h("bdi", status.name),
    stateBadge(status),
    h("span.left", meter(done, tasks, TONES[status.state]), `${count(done)} of ${plural(tasks, "task")}`),
    status.user,
    h("time.muted", date(status.submitted)),
    took(status),
  ];
}

export const jobs = {
  load: async () => (hasNoMaster() ? [] : look("jobs")),
  draw(all) {
    const none = hasNoMaster()
      ? empty("This cluster runs no jobs", "Stop it, and start it with a job master:", "dfs cluster up --jobs")
      : empty("No jobs yet", "Run one, and watch its attempts here:", "dfs run wordcount --input /docs --output /counts");
    const columns = ["Job", "Name", "State", "Progress", "User", "Submitted", "#Took"];
    return [
      heading("Jobs", "MapReduce jobs, the latest first."),
      h("section.panel", all.length ? table(columns, all.map(listed).reverse()) : none),
    ];
  },
};

export const job = {
  async load({ id }, previous) {
    if (previous?.status.ended) return previous;
    const route = `jobs/${encodeURIComponent(id)}`;
    const status = await look(route);
    return { status, logs: await look(`${route}/logs`), record: readRecord(status), choice: previous?.choice ?? {} };
  },

  draw({ status, logs, record, choice }) {
    const { maps } = status;
    return [
      heading([status.id, " ", h("bdi.muted", status.name)], status.waiting_for && `Waiting for ${status.waiting_for}`),
      facts([
        ["State", stateBadge(status)],
        ["Took", took(status)],
        ...status.phases.map((phase) => [phaseName(status, phase), `${count(phase.done)} of ${count(phase.tasks)}`]).slice(-4),
        ["Maps ran", `${count(maps.node_local)} on the node, ${count(maps.rack_local)} on the rack, ${count(maps.remote)} remote`],
        status.output && ["Output", status.state === "succeeded" ? pathLink(status.output) : h("bdi.path", status.output)],
      ]),
      status.error && failure(status.error, record),
      timeline(status, logs, choice),
      h("div.halves.narrow-first", counters(status.counters), logPanel(logs)),
      Object.entries(status.examples).map(([name, examples]) =>
        panel(`${name}: ${count(status.counters[name])}`, null, h("pre.preview", { tabindex: 0 }, examples.join("\n")))),
    ];
  },
};

const phaseName = (status, { step, phase }) => `${status.steps.length > 1 ? `Step ${step + 1} ${phase}` : phase[0].toUpperCase() + phase.slice(1)} tasks`;

/** The line of input that the error names, unless the file has changed since. */
function readRecord({ error, submitted }) {
  const [, path, offset] = error.match(/^[^\n]*?: (?:at )?(\/.*?), offset (\d+)/) ?? [];
  const record = { path, offset };
  const keep = ({ text, status }) => (record.line = status.mtime <= submitted ? text?.split("\n")[0].slice(0, 500) : undefined);
  if (path) get("files/preview", { path, offset }).then(keep, () => {}).finally(redraw);
  return record;
}

function failure(error, record) {
  const lines = error.split("\n");
  const frame = lines.findLastIndex((line) => /^ {2}File ".*", line \d+/.test(line));
  const isCulprit = (index) => frame >= 0 && (index === frame || (index === frame + 1 && lines[index].startsWith("    ")));
  return h("section.panel.failure", { "aria-label": "Failure" },
    h("header", h("h2", "✕ ", lines.at(-1))),
    lines.length > 1 && h("pre", lines.map((line, index) => [isCulprit(index) ? h("mark", line) : line, "\n"])),
    record.line !== undefined && [
      h("p.muted.none", `The input line, at offset ${count(Number(record.offset))} of `, pathLink(record.path)),
      h("pre.record", h("mark", record.line || "(an empty line)")),
    ]);
}

function counters(all) {
  const rows = Object.entries(all).map(([name, value]) =>
    [name, h("bdi.path", name), h("span", { title: count(value) }, name.endsWith("_bytes") && value >= 0 ? size(value) : count(value))]);
  return panel("Counters", null, rows.length ? table(["Counter", "#Value"], rows) : empty("None", "Only tasks that succeed are counted."));
}

function logPanel(logs) {
  const entry = ({ attempt, worker, text }, index) =>
    h("details", { key: attempt, open: index === 0 }, h("summary", attempt, h("span.muted", ` on ${worker}`)), h("pre.preview", { tabindex: 0 }, text));
  return panel("Logs", null, logs.length ? logs.map(entry) : empty("No attempt has printed anything"));
}
