// Keeps the parts marked data-live and the log up to date, serves the copy buttons, and keeps the reader's place.
const POLL_MS = 1000;
const log = document.getElementById("log");
const decoder = new TextDecoder();
const liveParts = () => [...document.querySelectorAll("[data-live]")];

// Polled, not followed: a browser allows one host only six open connections, for all its tabs.
async function extendLog() {
  const reply = await fetch(`${log.dataset.source}?offset=${log.dataset.offset}`);
  if (reply.status === 410) log.textContent = (await reply.json()).detail;
  if (!reply.ok) return;
  const bytes = await reply.arrayBuffer();
  if (!bytes.byteLength) return;
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
  log.dataset.offset = Number(log.dataset.offset) + bytes.byteLength;
  log.append(decoder.decode(bytes, { stream: true }).replace(/\x1b\[[0-9;]*[mK]/g, ""));
  if (atEnd) log.scrollTop = log.scrollHeight;
}

async function refreshParts() {
  const reply = await fetch(location.href);
  if (reply.status >= 500) throw new Error(reply.statusText);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  document.title = fresh.title;
  for (const part of liveParts()) {
    const next = fresh.getElementById(part.id);
    if (!next) return location.reload(); // The job has ended, or the cookie has.
    if (!next.isEqualNode(part)) part.replaceWith(next);
  }
}

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", () => {
    // navigator.clipboard does not exist over plain HTTP.
    const area = Object.assign(document.createElement("textarea"), { value: button.dataset.copy });
    button.after(area);
    area.select();
    button.dataset.outcome = document.execCommand("copy") ? "copied" : "refused by the browser";
    area.remove();
    button.focus();
  });
}

for (const form of document.querySelectorAll("form[data-keeps-place]")) {
  const top = () => form.getBoundingClientRect().top;
  form.addEventListener("submit", () => sessionStorage.setItem(form.action, top()));
  const before = sessionStorage.getItem(form.action);
  if (before === null) continue;
  sessionStorage.removeItem(form.action);
  // Fewer results may leave the page too short to scroll that far.
  document.body.style.minHeight = `${scrollY + top() - before + innerHeight}px`;
  scrollBy(0, top() - before);
}

if (log) await extendLog().catch(console.warn);
while (liveParts().length) {
  await new Promise((wake) => setTimeout(wake, log ? POLL_MS : 3 * POLL_MS));
  if (document.hidden) continue;
  const results = await Promise.allSettled([refreshParts(), log && extendLog()]);
  document.getElementById("offline").hidden = results.every(({ status }) => status === "fulfilled");
}
