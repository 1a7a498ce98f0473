// The zone step of the set-up: gives each zone, or else the whole picture, a rule for people.
import { findElement } from "./common.js";
import { finishDrawing } from "./editor.js";
import { settings } from "./view_settings.js";

const form = findElement("#setup-rule");
form.onsubmit = async (submitEvent) => {
  submitEvent.preventDefault();
  if (!(await finishDrawing())) return;
  const schedule = form.elements.schedule.value;
  const rule = { type: "intrusion", objects: ["person"], ...(schedule && { schedule: [schedule] }) };
  const zones = settings.listNames("zones");
  const isSaved = await settings.applyChange(({ rules }) => {
    for (const zone of zones) rules[`Person in ${zone}`.slice(0, 200)] = { ...rule, zone };
    if (!zones.length) rules["Person in view"] = rule;
  });
  if (isSaved) location.assign("/setup?step=alerts");
};
