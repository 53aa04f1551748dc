// The policy in force and its shadow, and the form that swaps, uploads and rolls back.

import { getJson, send } from "./api.js";
import { byId, fill, repeat, setBadge, setText } from "./dom.js";
import { count, params, percent } from "./format.js";

/** Choices beside the built-in names, which hold no spaces. */
const UPLOAD = "a file";
const IN_FORCE = "in force";

const [form, choice] = [byId("change"), byId("choice")];
let builtIns = null;
let active = null;

export async function showPolicy({ policy, shadow }) {
  builtIns ??= await getJson("policies");
  const isNew = policy.sha256 !== active?.sha256 || policy.generation !== active?.generation;
  active = policy;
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

/** The form starts at the policy in force, but a swap made elsewhere does not undo an edit. */
function offerChoices() {
  const edited = "edited" in form.dataset && choice.value !== IN_FORCE ? choice.value : null;
  const builtIn = builtIns.find(({ sha256 }) => sha256 === active.sha256);
  const options = builtIns.map(({ name }) => new Option(name));
  if (!builtIn && active.sha256) options.push(new Option(`${active.name} (uploaded)`, IN_FORCE));
  choice.replaceChildren(...options, new Option("Upload a module…", UPLOAD));
  choice.value = edited ?? builtIn?.name ?? (active.sha256 ? IN_FORCE : builtIns[0].name);
  if (!edited) offerParameters();
}

function offerParameters() {
  const policy = choice.value === IN_FORCE ? active : builtIns.find(({ name }) => name === choice.value);
  const current = policy?.sha256 === active.sha256 ? active.params : {};
  byId("upload").hidden = byId("upload").disabled = choice.value !== UPLOAD;
  choice.title = policy?.summary ?? "";
  repeat(byId("parameters"), "parameter", policy?.parameters ?? [], ({ name }) => name, (label, parameter) => {
    const input = label.querySelector("input");
    fill(label, { name: parameter.name });
    input.dataset.parameter = parameter.name;
    input.value = current[parameter.name] ?? parameter.default;
    input.title = `${parameter.help} (${parameter.takes})`;
  });
}

/** The path's query and the body that give the chosen policy. The proxy checks the values. */
function requested() {
  if (choice.value === UPLOAD) {
    const query = new URLSearchParams(byId("module-params").value.replace(/\s/g, "").replaceAll(",", "&"));
    return [`?${query}`, byId("module").files[0]];
  }
  const inputs = [...byId("parameters").querySelectorAll("input")];
  const given = Object.fromEntries(inputs.map((input) => [input.dataset.parameter, input.value.trim()]));
  return ["", { name: choice.value === IN_FORCE ? undefined : choice.value, params: given }];
}

/** Makes one change at a time, and says how it went. Buttons stay enabled, to keep the focus. */
async function change(describe, ...request) {
  const [card, outcome] = [byId("policy"), byId("outcome")];
  if (card.ariaBusy === "true") return;
  card.ariaBusy = true;
  outcome.className = "quiet";
  setText(outcome, "Working…");
  try {
    const reply = await (await send(...request)).json();
    if (reply.generation) delete form.dataset.edited;
    await showPolicy(await getJson("status"));
    setText(outcome, describe(reply));
  } catch (error) {
    outcome.className = "problem";
    setText(outcome, `That failed: ${error.message}`);
  } finally {
    card.ariaBusy = false;
  }
}

const inForce = ({ name }) => `${name} is in force.`;

form.addEventListener("input", () => (form.dataset.edited = ""));
choice.addEventListener("change", offerParameters);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const [path, [query, body]] = [event.submitter.value, requested()];
  change(path === "policy" ? inForce : ({ name }) => `${name} runs as the shadow.`, "PUT", path + query, body);
});
byId("roll-back").addEventListener("click", () => change(inForce, "POST", "policy/rollback"));
byId("stop-shadow").addEventListener("click", () => {
  choice.focus();
  change(() => "The shadow has stopped.", "DELETE", "policy/shadow");
});
