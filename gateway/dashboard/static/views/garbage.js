// The garbage queue: what is hidden, and how long it has before its chunks are let go.

import { look } from "../api.js";
import { h } from "../dom.js";
import { address, date, plural, roughly, size } from "../format.js";
import { now, state } from "../state.js";
import { button, empty, heading, meter, pathLink, table } from "../widgets.js";
import { undelete } from "./transfers.js";

function row(entry) {
  const left = entry.expires_at - now();
  const canReturn = ["deleted", "replaced"].includes(entry.reason);
  const options = { kind: "small", label: `Undelete ${entry.path}` };
  return [
    entry.id,
    h("bdi.path", entry.path),
    pathLink(entry.hidden_name),
    entry.reason,
    size(entry.size),
    h("time.muted", date(entry.hidden_at)),
    h("span.left", meter(Math.max(left, 0), entry.expires_at - entry.hidden_at), left > 0 ? roughly(left) : "at the next scan"),
    canReturn && button("Undelete", `undelete ${entry.id}`, () => undelete(entry.hidden_name, entry.path), options),
  ];
}

export const garbage = {
  load: ({ after }) => look("garbage", { after }),
  draw({ entries, more }, { after }) {
    const { settings, hidden_bytes: bytes, orphans } = state.cluster.status;
    const columns = ["Was", "Hidden as", "Why", "#Size", "Since", "Time left", "#"];
    const detail = `Deleting only hides a file, for ${roughly(settings.retention_seconds)}. ` +
      `${size(bytes)} is hidden.${orphans ? ` The chunkservers have ${plural(orphans, "orphaned replica")} to delete.` : ""}`;
    return [
      heading("Garbage", detail),
      h("section.panel", entries.length ? table(columns, entries.map(row)) : empty("Nothing is waiting", "Deleted and replaced files wait here, and can be brought back.")),
      h("div.actions",
        after && h("a.button", { href: address("garbage") }, "First page"),
        more && h("a.button", { href: address("garbage", { after: entries.at(-1).id }) }, "Next page")),
    ];
  },
};
