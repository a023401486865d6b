// Polls for changes. The server renders everything that is shown, so without this script a reload does the same.
const status = document.getElementById("status");
const offline = document.getElementById("offline");
let timer, ticker, admitAt, busy, failures = 0, notBefore = 0, changedAt = Date.now();

// The server gives the seconds that are left, since the phone's own clock may be wrong.
function countDown() {
  clearInterval(ticker);
  const clock = document.querySelector("[role=timer]");
  admitAt = clock && Date.now() + clock.dataset.seconds * 1_000;
  if (!clock) return;
  ticker = setInterval(() => {
    const seconds = Math.max(Math.round((admitAt - Date.now()) / 1_000), 0);
    clock.textContent = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
  }, 1_000);
}

// Most payments end within a minute or two. An abandoned tab should cost the server little.
function pollDelay() {
  if (notBefore > Date.now()) return notBefore - Date.now();
  // The waiting room is there to spare the server, so poll at the admission time, and rarely in case that has moved.
  if (admitAt > Date.now()) return Math.min(admitAt - Date.now(), 20_000 + Math.random() * 10_000);
  const minutes = (Date.now() - changedAt) / 60_000;
  return minutes < 2 ? 2_000 : minutes < 20 ? 5_000 : 60_000;
}

function show(html) {
  const update = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  status.dataset.news = update.getElementById("status").dataset.news;
  for (const part of update.body.children) {
    const shown = document.getElementById(part.id);
    // Replacing unchanged text would make a screen reader announce it again.
    if (shown.innerHTML !== part.innerHTML) shown.replaceChildren(...part.childNodes);
  }
  if (!focused.isConnected) status.querySelector("h1").focus();
  changedAt = Date.now();
  countDown();
}

async function poll() {
  if (busy || document.hidden || !status.dataset.news) return;
  busy = true;
  clearTimeout(timer);
  try {
    const reply = await fetch(status.dataset.news, { signal: AbortSignal.timeout?.(15_000) });
    notBefore = Date.now() + (reply.headers.get("Retry-After") * 1_000 || 0);
    if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
    if (reply.status === 200) show(await reply.text());
    failures = 0;
  } catch {
    failures += 1;
  }
  // One lost reply is ordinary on a phone.
  const warning = failures > 1 ? offline.dataset.text : "";
  if (offline.textContent !== warning) offline.textContent = warning;
  busy = false;
  timer = setTimeout(poll, pollDelay());
}

// A buyer who is back from their UPI app should see the result at once.
document.addEventListener("visibilitychange", poll);
addEventListener("online", poll);
addEventListener("pageshow", (event) => event.persisted && location.reload());
// A second tap is harmless, so the button only shows that the first was registered.
addEventListener("submit", (event) => event.submitter?.setAttribute("aria-busy", "true"));
countDown();
timer = setTimeout(poll, admitAt ? pollDelay() : 1_000);
