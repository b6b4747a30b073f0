// What can be done to files: upload, download, make a folder, delete and undelete.

import { call, get, post, upload } from "../api.js";
import { h } from "../dom.js";
import { baseName, join, size } from "../format.js";
import { notify, redraw } from "../state.js";
import { ask, meter } from "../widgets.js";

const uploads = new Set();
let started = 0;

async function exists(path) {
  try {
    return Boolean(await get("files", { path }));
  } catch (error) {
    if (error.kind === "NotFound") return false;
    throw error;
  }
}

async function uploadOne(folder, file) {
  const path = join(folder, file.name);
  const taken = await exists(path);
  const question = { title: "Replace it?", body: `${path} exists. If you replace it, it can still be undeleted.`, confirm: "Replace" };
  if (taken && !(await ask(question))) return;
  const progress = { id: started++, file, sent: 0, control: new AbortController() };
  uploads.add(progress);
  redraw();
  try {
    const query = { path, if_exists: taken ? "replace" : "fail" };
    await upload(file, query, (sent) => (progress.sent = sent), progress.control.signal);
    notify(`Stored ${path}`);
  } finally {
    uploads.delete(progress);
  }
}

export async function uploadAll(folder, chosen) {
  for (const file of chosen) {
    await uploadOne(folder, file).catch((error) => notify(error.message, { tone: "bad" }));
  }
}

export const uploadsUnderWay = () =>
  [...uploads].map(({ id, file, sent, control }) =>
    h("div.upload", { key: `upload ${id}` },
      h("bdi", file.name), meter(sent, file.size), h("span.muted", `${size(sent)} of ${size(file.size)}`),
      h("button.small", { onclick: () => control.abort() }, "Cancel")));

export async function download(path) {
  const link = document.createElement("a");
  Object.assign(link, { href: await post("files/download", { path }), download: baseName(path) }).click();
}

export async function makeFolder(folder) {
  const name = await ask({ title: "New folder", field: "Name", confirm: "Make" });
  if (name) await post("files/folder", { path: join(folder, name) });
}

export async function remove(status, retentionSeconds) {
  const { path } = status;
  const isBrief = retentionSeconds < 60;
  const body = `${path}${status.type === "file" ? "" : ", with all that it holds,"} will be hidden` +
    (isBrief ? ", and on this cluster is gone for good within a minute." : ". It can be brought back from Garbage.");
  if ((isBrief || status.type !== "file") && !(await ask({ title: "Delete it?", body, confirm: "Delete" }))) return false;
  await call("DELETE", "files", { path });
  notify(`Deleted ${path}`, { action: ["Undo", `undo ${path}`, () => undelete(path, path), { kind: "small" }] });
  return true;
}

export async function undelete(name, target) {
  try {
    await post("files/undelete", { path: name, target });
    notify(`Brought back ${target}`);
  } catch (error) {
    if (error.kind !== "AlreadyExists") throw error;
    const body = `Something else is at ${target} now.`;
    const other = await ask({ title: "Undelete under another name", body, field: "Path", initial: `${target}.old`, confirm: "Undelete" });
    if (other) await undelete(name, other);
  }
}

addEventListener("beforeunload", (event) => uploads.size && event.preventDefault());
