// Sends the files that are dropped or chosen to the staging bucket, and starts their import.

import { ask, complain } from "./console.js";

const BUCKET = "roost-uploads";
const form = document.getElementById("import");
const drop = form.querySelector(".drop");
const progress = form.querySelector("progress");

const newPrefix = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
const isModelFile = ([path]) => !/(^|\/)(\.|__pycache__\/)/.test(path);

function send(name, file, pass, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest(); // Unlike fetch, it tells how far it has come.
    const query = new URLSearchParams({ uploadType: "media", name });
    request.open("POST", `/upload/storage/v1/b/${BUCKET}/o?${query}`);
    request.setRequestHeader("Authorization", `Bearer ${pass}`);
    request.responseType = "json";
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onloadend = () =>
      request.status === 200
        ? resolve()
        : reject(new Error(request.response?.error?.message ?? "The upload was cut short."));
    request.send(file);
  });
}

/** Each file is a path and its content. The result is the URI of their folder. */
async function upload(files) {
  const pass = await (await ask(form.action, { do: "pass" })).text();
  const prefix = newPrefix();
  const total = files.reduce((sum, [, file]) => sum + file.size, 1);
  let sent = 0;
  progress.hidden = false;
  for (const [path, file] of files) {
    await send(`${prefix}/${path}`, file, pass, (bytes) => (progress.value = (sent + bytes) / total));
    sent += file.size;
  }
  return `gs://${BUCKET}/${prefix}`;
}

async function start(title, chosen) {
  try {
    const fields = Object.fromEntries(new FormData(form));
    if (chosen) {
      const files = (await chosen).filter(isModelFile);
      if (!files.length) throw new Error("There is no file in that.");
      fields.uri = await upload(files);
    }
    const [examples] = form.querySelector("#examples").files;
    if (examples) fields.examples_uri = await upload([["examples", examples]]);
    const stem = title.replace(/\.[^.]*$/, "").replace(/[^\w.-]+/g, "-").replace(/^[.-]+/, "");
    fields.file_name = stem.slice(0, 56) || "model";
    await ask(form.action, { do: "import", ...fields });
  } catch (error) {
    progress.hidden = true;
    complain(error.message);
  }
}

async function filesIn(entries, folder = "") {
  const found = [];
  for (const entry of entries) {
    if (entry.isFile) {
      found.push([folder + entry.name, await new Promise(entry.file.bind(entry))]);
    } else if (isModelFile([`${entry.name}/`])) {
      found.push(...(await filesIn(await childrenOf(entry), `${folder}${entry.name}/`)));
    }
  }
  return found;
}

async function childrenOf(folder) {
  const reader = folder.createReader();
  const children = [];
  for (let some; (some = await new Promise(reader.readEntries.bind(reader))).length; ) {
    children.push(...some);
  }
  return children;
}

const byName = (files) => [...files].map((file) => [file.name, file]);

form.querySelector("#files").onchange = ({ target: { files } }) =>
  files.length && start(files[0].name, byName(files));

form.querySelector("#folder").onchange = ({ target: { files } }) => {
  const paths = [...files].map((file) => [file.webkitRelativePath.replace(/^.*?\//, ""), file]);
  if (files.length) start(files[0].webkitRelativePath.split("/")[0], paths);
};

form.onsubmit = (event) => {
  event.preventDefault();
  start(form.elements.uri.value.replace(/\/+$/, "").split("/").pop());
};

// Anywhere on the page, since a near miss would open the file in its place.
document.ondragover = (event) => {
  event.preventDefault();
  drop.classList.add("over");
};
document.ondragleave = () => drop.classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  drop.classList.remove("over");
  const { items, files } = event.dataTransfer;
  const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (entries.length === 1 && entries[0].isDirectory) {
    start(entries[0].name, childrenOf(entries[0]).then(filesIn));
  } else if (files.length) {
    start(files[0].name, entries.length ? filesIn(entries) : byName(files));
  }
};
