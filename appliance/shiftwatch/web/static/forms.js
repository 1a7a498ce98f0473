// Converts between forms and the JSON of the configuration.
import { findElements } from "./common.js";

export function fillForm(form, values) {
  for (const field of findElements("input[name], select[name]", form)) {
    const value = values[field.name];
    if (value === undefined || value === null) continue;
    if (field.type === "checkbox") field.checked = Array.isArray(value) ? value.includes(field.value) : value;
    else field.value = Array.isArray(value) ? value.join("; ").replace(/^mon-sun$/, "") : value;
  }
}

/** An empty field gives null, which is the default. An empty secret is left out, and so is unchanged. */
export function readForm(form) {
  const values = {};
  for (const field of findElements("input[name]:enabled, select[name]:enabled", form)) {
    const { name, dataset } = field;
    const text = field.type === "password" ? field.value : field.value.trim();
    if ("flag" in dataset) values[name] = field.checked;
    else if (field.type === "checkbox") values[name] = [...(values[name] ?? []), ...(field.checked ? [field.value] : [])];
    else if (!text) Object.assign(values, "secret" in dataset ? {} : { [name]: null });
    else values[name] = "list" in dataset ? text.split(";").map((part) => part.trim()) : text;
  }
  return values;
}
