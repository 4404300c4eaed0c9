// Keeps the page current by fetching it again and changing only what differs, so that scroll, focus and selection stay.

const root = document.documentElement;
/** The hub sends an event at least every five seconds. */
const TIMEOUT_MS = 15000;
const RETRY_DELAY_MS = 2000;

/**
 * Updates `live` to match `fresh`.
 * @param {Node} live
 * @param {Node} fresh
 */
function morphNode(live, fresh) {
  if (live.isEqualNode(fresh)) return;
  if (!(live instanceof Element && fresh instanceof Element)) {
    live.nodeValue = fresh.nodeValue;
    return;
  }
  // The `open` attribute is user state, so it is preserved.
  const names = new Set([...live.getAttributeNames(), ...fresh.getAttributeNames()]);
  names.delete("open");
  for (const name of names) {
    const value = fresh.getAttribute(name);
    if (value === null) live.removeAttribute(name);
    else if (value !== live.getAttribute(name)) live.setAttribute(name, value);
  }
  const freshChildren = listKeyedChildren(fresh);
  const liveChildren = new Map(listKeyedChildren(live));
  const keys = new Set(freshChildren.map(([key]) => key));
  for (const [key, node] of liveChildren) if (!keys.has(key)) node.remove();
  let cursor = live.firstChild;
  for (const [key, node] of freshChildren) {
    const existing = liveChildren.get(key);
    if (existing) morphNode(existing, node);
    if (existing === cursor) cursor = existing.nextSibling;
    else live.insertBefore(existing ?? node, cursor);
  }
}

/**
 * Lists an element's children, each with a key that identifies the same node in the next version of the page.
 * @param {Element} parent
 * @returns {[string, ChildNode][]}
 */
function listKeyedChildren(parent) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  return [...parent.childNodes].map((node) => {
    // A link is never morphed into another, so that a click cannot follow a URL that has just replaced it.
    // Classes after the first give a state, which changes while the element stays.
    const name = node instanceof Element ? node.id || node.getAttribute("href") || node.classList.item(0) : "";
    const kind = `${node.nodeName} ${name ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${kind} ${counts.get(kind)}`, node];
  });
}

let isStale = false;
let isRefreshing = false;

async function refreshPage() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isStale) {
    isStale = false;
    const started = performance.now();
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
      if (response.redirected) return location.reload();
      // A 404 page is rendered too, since the object may have been deleted.
      if (!response.ok && response.status !== 404) throw new Error(response.statusText);
      morphNode(document.body, new DOMParser().parseFromString(await response.text(), "text/html").body);
      root.classList.remove("disconnected");
    } catch {
      root.classList.add("disconnected");
    }
    // A slow page is fetched less often, which limits the load on the hub.
    await new Promise((resolve) => setTimeout(resolve, Math.min(4 * (performance.now() - started), TIMEOUT_MS / 3)));
  }
  isRefreshing = false;
}

/** @type {EventSource | undefined} */
let changes;
let watchdog = 0;

/** @param {number} delay */
function scheduleReconnect(delay) {
  clearTimeout(watchdog);
  watchdog = setTimeout(() => {
    void refreshPage();
    connect();
  }, delay);
}

function connect() {
  changes?.close();
  clearTimeout(watchdog);
  if (document.hidden) return;
  changes = new EventSource("/changes");
  scheduleReconnect(TIMEOUT_MS);
  changes.onmessage = () => {
    scheduleReconnect(TIMEOUT_MS);
    void refreshPage();
  };
  changes.onerror = () => scheduleReconnect(RETRY_DELAY_MS);
}

root.classList.add("scripted");
connect();
document.addEventListener("visibilitychange", connect);

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement && target.form?.role === "search") target.form.requestSubmit();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});
