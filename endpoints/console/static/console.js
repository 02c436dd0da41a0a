// What every page does: act, ask first, say what failed, and keep itself current.

const csrf = document.querySelector("meta[name=csrf-token]").content;
const ownHeaders = { "X-CSRFToken": csrf, "HX-Request": "true" };

/** An element whose children are nodes or plain text, and so never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function complain(text) {
  const place = document.querySelector("form:popover-open");
  if (place) {
    place.querySelector(".notice")?.remove();
    place.lastElementChild.before(element("p", { className: "notice bad", role: "alert" }, text));
    return;
  }
  const alert = document.getElementById("alert");
  alert.firstChild.textContent = text;
  alert.hidden = false;
}

/** Calls the console, and follows it if it says to go elsewhere. */
export async function ask(url, fields) {
  const body = fields && new URLSearchParams(fields);
  const reply = await fetch(url, { method: body ? "POST" : "GET", headers: ownHeaders, body });
  if (!reply.ok) throw new Error(await reply.text());
  if (reply.headers.has("HX-Redirect")) {
    location.replace(reply.headers.get("HX-Redirect"));
    await new Promise(() => {});
  }
  return reply;
}

const on = (name, listener) => document.addEventListener(name, listener);

on("htmx:configRequest", (event) => (event.detail.headers["X-CSRFToken"] = csrf));
on("htmx:responseError", (event) => complain(event.detail.xhr.responseText));
on("htmx:sendError", () => complain("Roost is not answering."));
on("htmx:beforeRequest", (event) => {
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
});
on("htmx:afterRequest", (event) => {
  if (!event.detail.xhr.getResponseHeader("HX-Redirect")) event.target.ariaBusy = null;
});

on("htmx:confirm", (event) => {
  if (!event.detail.question) return;
  event.preventDefault();
  const dialog = document.getElementById("confirm");
  const yes = dialog.querySelector("[value=yes]");
  dialog.querySelector("p").textContent = event.detail.question;
  yes.textContent = event.target.ariaLabel ?? event.target.textContent;
  yes.className = event.target.matches(".danger") ? "danger solid" : "primary";
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue === "yes" && event.detail.issueRequest(true);
  dialog.showModal();
});

on("click", async ({ target }) => {
  if (target.matches("#alert button")) {
    target.parentElement.hidden = true;
  } else if (target.id === "theme") {
    const root = document.documentElement;
    const isDark = root.style.colorScheme
      ? root.style.colorScheme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("roost-theme", (root.style.colorScheme = isDark ? "light" : "dark"));
    document.dispatchEvent(new Event("theme"));
  } else if (target.dataset.copy) {
    const source = document.getElementById(target.dataset.copy);
    getSelection().selectAllChildren(source); // With no HTTPS there is no clipboard to write to.
    await navigator.clipboard?.writeText(source.textContent);
    target.textContent = navigator.clipboard ? "Copied" : "Selected";
  }
});

// The traffic editor. Of two deployed models, the other takes what one leaves.
on("input", ({ target }) => {
  const own = target.closest(".share");
  if (!own) return;
  const shares = [...document.querySelectorAll(".share")];
  const set = (share, value) =>
    share.querySelectorAll("input").forEach((input) => input !== target && (input.value = value));
  set(own, target.value);
  if (shares.length === 2) set(shares.find((share) => share !== own), 100 - target.value);
  const sum = shares.reduce((total, share) => total + Number(share.lastElementChild.value), 0);
  document.querySelector("#split output").value = sum === 100 ? "" : `That makes ${sum}%.`;
});

// A region with data-live is read again every so many seconds, with any whose data-with names it.
function isInUse(region) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && region.contains(selection.anchorNode);
  const hasFocus = region.contains(document.activeElement) && !document.activeElement.id;
  return isSelected || hasFocus || document.querySelector("dialog[open], [aria-busy]");
}

function replace(region, page) {
  const fresh = page.getElementById(region.id);
  if (!fresh || isInUse(region) || fresh.outerHTML === region.outerHTML) return;
  const focused = region.contains(document.activeElement) && document.activeElement.id;
  const scroller = region.closest("[data-follow]");
  const follows = scroller && scroller.scrollHeight - scroller.scrollTop < scroller.clientHeight + 40;
  const across = region.querySelector(".table")?.scrollLeft;
  region.replaceWith(fresh);
  htmx.process(fresh);
  if (across) fresh.querySelector(".table").scrollLeft = across;
  if (focused) document.getElementById(focused)?.focus();
  if (follows) scroller.scrollTop = scroller.scrollHeight;
}

async function keepCurrent(id) {
  for (let seconds; (seconds = document.getElementById(id)?.dataset.live); ) {
    await new Promise((resume) => setTimeout(resume, seconds * 1000));
    if (document.hidden) continue;
    const reply = await ask(location.href).catch(() => null);
    document.body.classList.toggle("stale", !reply);
    if (!reply) continue;
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    document.querySelectorAll(`#${id}, [data-with=${id}]`).forEach((each) => replace(each, page));
  }
}

document.querySelectorAll("[data-follow]").forEach((log) => (log.scrollTop = log.scrollHeight));
document.querySelectorAll("[data-live]").forEach((region) => keepCurrent(region.id));
