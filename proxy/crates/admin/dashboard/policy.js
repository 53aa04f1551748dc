// The policy in force and its shadow, and the form that swaps, uploads and rolls back.

import { getJson, getStatus, send } from "./api.js";
import { byId, fill, repeat, setBadge, setText } from "./dom.js";
import { count, params, percent } from "./format.js";

/** Choices beside the built-in names, which hold no spaces. */
const UPLOAD = "a file";
const IN_FORCE = "in force";
/** A second click within this time is taken for a slip, since it would go back one more step. */
const DOUBLE_CLICK_MS = 1000;

const [form, choice] = [byId("change"), byId("choice")];
let builtIns = null;
let active = null;
let shown = { number: 0 };
let rolledBackAt = 0;

export async function showPolicy({ policy, shadow, number }) {
  builtIns ??= await getJson("policies");
  if (number < shown.number) return;
  const identity = JSON.stringify([policy.sha256, policy.generation, policy.params]);
  const isNew = identity !== shown.identity;
  if ((isNew || shadow?.sha256 !== shown.shadow) && !isBusy()) setText(byId("outcome"), "");
  [active, shown] = [policy, { number, identity, shadow: shadow?.sha256 }];
  fill(byId("active"), {
    name: policy.name,
    state: policy.state,
    summary: policy.summary,
    fault: policy.fault,
    params: params(policy.params),
    module: `${policy.sha256.slice(0, 12) || "none"}, generation ${policy.generation}`,
    back: policy.previous ? `Roll back to ${policy.previous}` : "Roll back",
  });
  setBadge(byId("policy-state"), policy.state, policy.fault ? "problem" : "");
  byId("roll-back").ariaDisabled = policy.previous === null;
  showShadow(shadow);
  if (isNew) offerChoices();
}

const refresh = async () => showPolicy(await getStatus());

const isBusy = () => byId("policy").ariaBusy === "true";

function showShadow(shadow) {
  byId("shadow").hidden = !shadow;
  if (!shadow) return;
  fill(byId("shadow"), {
    name: shadow.name,
    params: params(shadow.params),
    fault: shadow.fault,
    ratio: shadow.hit_ratio,
    percent: percent(shadow.hit_ratio),
    activeName: `${active.name}, in force`,
    activeRatio: shadow.active_hit_ratio,
    activePercent: percent(shadow.active_hit_ratio),
    basis: `Hit ratios on ${count(shadow.reads)} reads of ${percent(shadow.sample_rate)} of the keys`,
  });
}

/** The form starts at the policy in force, but a change made elsewhere does not undo an edit. */
function offerChoices() {
  const before = choice.value;
  const edited = form.querySelector("[data-edited]") && before !== IN_FORCE ? before : null;
  const builtIn = builtIns.find(({ sha256 }) => sha256 === active.sha256);
  const options = builtIns.map(({ name }) => new Option(name));
  if (!builtIn && active.sha256) options.push(new Option(`${active.name} (uploaded)`, IN_FORCE));
  choice.replaceChildren(...options, new Option("Upload a module…", UPLOAD));
  choice.value = edited ?? builtIn?.name ?? (active.sha256 ? IN_FORCE : builtIns[0].name);
  if (choice.value !== before) forgetEdits(form);
  offerParameters();
}

function forgetEdits(root) {
  for (const field of root.querySelectorAll("[data-edited]")) delete field.dataset.edited;
}

const chosenPolicy = () => (choice.value === IN_FORCE ? active : builtIns.find(({ name }) => name === choice.value));

function offerParameters() {
  const policy = chosenPolicy();
  const current = policy?.sha256 === active.sha256 ? active.params : {};
  byId("upload").hidden = byId("upload").disabled = choice.value !== UPLOAD;
  choice.title = policy?.summary ?? "";
  repeat(byId("parameters"), "parameter", policy?.parameters ?? [], ({ name }) => name, (label, parameter) => {
    const input = label.querySelector("input");
    fill(label, { name: parameter.name });
    input.dataset.parameter = parameter.name;
    if (!("edited" in input.dataset)) input.value = current[parameter.name] ?? parameter.default;
    input.title = `${parameter.help} (${parameter.takes})`;
  });
}

/** Sends the chosen policy, whose values the proxy checks. One that was not edited stays as it is in force. */
async function submit(path) {
  if (choice.value === UPLOAD) {
    const query = new URLSearchParams(byId("module-params").value.replace(/\s/g, "").replaceAll(",", "&"));
    return send("PUT", `${path}?${query}`, byId("module").files[0]);
  }
  const [{ sha256 }, name] = [chosenPolicy(), choice.value === IN_FORCE ? undefined : choice.value];
  const inputs = [...byId("parameters").querySelectorAll("[data-edited]")];
  const edits = Object.fromEntries(inputs.map((input) => [input.dataset.parameter, input.value.trim()]));
  await refresh();
  if (!name && sha256 !== active.sha256) throw new Error(`${active.name} has been put in force meanwhile`);
  return send("PUT", path, { name, params: { ...(sha256 === active.sha256 ? active.params : {}), ...edits } });
}

/** Makes one change at a time, and says how it went. Buttons stay enabled, to keep the focus. */
async function change(describe, request) {
  const [card, outcome] = [byId("policy"), byId("outcome")];
  if (isBusy()) return;
  card.ariaBusy = true;
  outcome.className = "quiet";
  setText(outcome, "Working…");
  try {
    const reply = await (await request()).json();
    if (reply.generation) forgetEdits(form);
    // The change has been made, and the next poll reports a proxy that has gone since.
    await refresh().catch(() => {});
    if (reply.generation) offerChoices();
    setText(outcome, describe(reply));
  } catch (error) {
    outcome.className = "problem";
    setText(outcome, `That failed: ${error.message}`);
  } finally {
    card.ariaBusy = false;
  }
}

const inForce = ({ name }) => `${name} is in force.`;

form.addEventListener("input", ({ target }) => (target.dataset.edited = ""));
choice.addEventListener("change", () => {
  forgetEdits(byId("parameters"));
  offerParameters();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const path = event.submitter.value;
  change(path === "policy" ? inForce : ({ name }) => `${name} runs as the shadow.`, () => submit(path));
});
byId("roll-back").addEventListener("click", ({ target }) => {
  if (target.ariaDisabled === "true" || Math.abs(Date.now() - rolledBackAt) < DOUBLE_CLICK_MS) return;
  rolledBackAt = Date.now();
  change(inForce, () => send("POST", "policy/rollback"));
});
byId("stop-shadow").addEventListener("click", () => {
  choice.focus();
  change(() => "The shadow has stopped.", () => send("DELETE", "policy/shadow"));
});
