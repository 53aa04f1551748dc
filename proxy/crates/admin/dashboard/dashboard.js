// Polls the proxy and hands the answers to each part of the page. Also the header and the token.

import { Refusal, getStatus, getText, token } from "./api.js";
import { byId, setBadge, setProblem, setText } from "./dom.js";
import { showJobs } from "./jobs.js";
import { parseCounters, total } from "./metrics.js";
import { showPolicy } from "./policy.js";
import { showCluster, showStorage } from "./storage.js";
import { recordGap, recordTraffic, showTraffic } from "./traffic.js";
import { recordCauses, recordTrouble, showTrouble } from "./trouble.js";
import { showWelcome } from "./welcome.js";

const POLL_MS = 1000;
const LATE_MS = 2000;
const THEME = "awning-theme";

let paused = false;
let locked = false;
let hasServed = false;

function setLocked(value) {
  const changed = locked !== value;
  locked = value;
  byId("sign-in").hidden = !locked;
  byId("guarded").hidden = locked;
  byId("sign-out").hidden = locked || !token.get();
  if (locked) byId("welcome").hidden = true;
  if (changed && locked) byId("token").focus();
}

async function refreshStatus() {
  const sent = token.get();
  try {
    const status = await getStatus();
    if (sent !== token.get()) return;
    setText(byId("identity"), `${location.host} · version ${status.version}`);
    await showPolicy(status);
    recordCauses(status);
    showWelcome(status, hasServed);
    showStorage(status);
    showCluster(status);
    showJobs(status.jobs);
    setLocked(false);
  } catch (error) {
    if (error.status !== 401) throw error;
    if (sent !== token.get()) return;
    setText(byId("refusal"), sent ? "The proxy refused that token." : "");
    token.forget();
    setLocked(true);
  }
}

function showState(error) {
  const [text, tone] = error ? ["Offline", "problem"] : paused ? ["Paused", "warning"] : ["Live", ""];
  const cause = error instanceof Refusal ? `The proxy refuses: ${error.message}.` : "The proxy does not answer.";
  setBadge(byId("state"), text, tone);
  setProblem(byId("outage"), error && `${cause} These are its last figures; the page keeps trying.`);
  document.body.classList.toggle("stale", Boolean(error));
}

function showLate() {
  if (byId("outage").hidden) setBadge(byId("state"), "Waiting", "warning");
}

/** The history goes on while the page is paused or out of sight; only the drawing stops. */
async function poll() {
  const late = setTimeout(showLate, LATE_MS);
  try {
    const counters = { ...parseCounters(await getText("metrics")), time: Date.now() / 1000 };
    hasServed = total(counters.reads) > 0;
    recordTraffic(counters);
    recordTrouble(counters);
    if (!paused && !document.hidden) {
      showTraffic();
      showTrouble();
      if (!locked) await refreshStatus();
    }
    showState();
  } catch (error) {
    recordGap();
    showState(error);
  }
  clearTimeout(late);
  setTimeout(poll, POLL_MS);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = byId("theme").value = theme;
  localStorage.setItem(THEME, theme);
}

byId("theme").addEventListener("change", ({ target }) => setTheme(target.value));
byId("pause").addEventListener("click", ({ target }) => {
  paused = !paused;
  setText(target, paused ? "Resume" : "Pause");
});
byId("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  token.set(byId("token").value.trim());
  byId("token").value = "";
  setText(byId("refusal"), "");
  setText(byId("checking"), "Checking the token…");
  await refreshStatus().catch(showState);
  setText(byId("checking"), "");
});
byId("sign-out").addEventListener("click", () => {
  token.forget();
  location.reload();
});

setTheme(localStorage.getItem(THEME) ?? "system");
poll();
