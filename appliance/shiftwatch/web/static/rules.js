// The list of a camera's rules, and the form that edits one.
import { createElement, findElement, findElements, showToast } from "./common.js";
import { fillForm, readForm } from "./forms.js";
import { settings } from "./view_settings.js";

const DEFAULT_OBJECTS = ["person", "vehicle", "bicycle"];
const form = findElement("#rule-form");
let editedName = null;

function describeRule({ type, zone, line, objects = DEFAULT_OBJECTS, direction = "any", duration_s: durationS, schedule }) {
  const subject = `a ${objects.join(" or ")}`;
  const text = {
    intrusion: `${subject} enters`,
    line_crossing: `${subject} crosses “${line}”${direction === "any" ? "" : ` going ${direction}`}`,
    loitering: `${subject} stays`,
    abandoned_object: "an object is left",
    fall: "a person falls",
  }[type];
  return [text, zone && `in “${zone}”`, durationS && `for ${durationS} s`, schedule?.join(" and ")].filter(Boolean).join(", ");
}

function showFieldsOfType() {
  for (const container of findElements("[data-types]", form)) {
    container.hidden = !container.dataset.types.split(" ").includes(form.elements.type.value);
    for (const field of findElements("input, select", container)) field.disabled = container.hidden;
  }
}

function openForm(name, rule) {
  form.reset();
  editedName = name;
  const createOptions = (kind) => settings.listNames(kind).map((shapeName) => new Option(shapeName, shapeName));
  form.elements.zone.replaceChildren(new Option("The whole picture", ""), ...createOptions("zones"));
  form.elements.line.replaceChildren(...createOptions("lines"));
  fillForm(form, { name, objects: DEFAULT_OBJECTS, ...rule });
  showFieldsOfType();
  form.hidden = false;
  form.elements.name.focus();
}

function createListItem(name, rule, isFromFile) {
  const isBroken = [["zones", rule.zone], ["lines", rule.line]].some(([kind, shapeName]) => shapeName && !settings.listNames(kind).includes(shapeName));
  const note = isFromFile ? ". Set in the configuration file" : isBroken ? ". It is off, because its zone or line is gone" : "";
  const item = createElement("li");
  item.appendChild(createElement("span")).append(createElement("b", { textContent: name }), `: ${describeRule(rule)}${note}`);
  if (isFromFile || !form) return item;
  item.appendChild(createElement("span", { className: "actions" })).append(
    createElement("button", { textContent: "Edit", onclick: () => openForm(name, rule) }),
    createElement("button", { textContent: "Remove", onclick: () => settings.applyChange(({ rules }) => delete rules[name]) }),
  );
  return item;
}

function renderRules() {
  findElement("#rule-list").replaceChildren(
    ...Object.entries(settings.file.rules).map(([name, rule]) => createListItem(name, rule, true)),
    ...Object.entries(settings.current.rules).map(([name, rule]) => createListItem(name, rule, false)),
  );
}

if (form) {
  findElement("#add-rule").onclick = () => openForm(null, { objects: ["person"] });
  form.elements.type.onchange = showFieldsOfType;
  form.onreset = () => void (form.hidden = true);
  form.onsubmit = async (submitEvent) => {
    submitEvent.preventDefault();
    const { name, ...values } = readForm(form);
    if (name !== editedName && settings.listNames("rules").includes(name)) return showToast(`The name “${name}” is taken.`, true);
    const rule = Object.fromEntries(Object.entries(values).filter(([, value]) => value !== null));
    form.hidden = await settings.applyChange(({ rules }) => {
      if (editedName) delete rules[editedName];
      rules[name] = rule;
    });
  };
}
settings.addEventListener("change", renderRules);
renderRules();
