// The camera page: the sensitivity slider and the buttons that control the camera.

import { createElement, findElement, findElements, formatCount, sendRequest, showToast } from "./common.js";
import { buildCameraUrl, formatSaveResult } from "./view_settings.js";

const ACTIONS = {
  "accept-view": { successText: "The new view is accepted. Check that its masks still fit." },
  "undo-adaptation": { successText: "The earlier baseline is restored." },
  "confirm-masks": {
    question: "Are all privacy masks of this camera in place? Its pictures will be stored and shown again.",
    successText: "The masks are confirmed.",
  },
  relearn: {
    question: "Discard this camera's baseline and learn a new one? Its events are kept.",
    successText: "Learning has restarted.",
  },
};

const { minutes, levels } = JSON.parse(findElement("#sensitivity").dataset.estimates);
const slider = findElement("#sensitivity-slider");
const saveButton = findElement("#save-sensitivity");
let savedRate = Number(findElement("#sensitivity").dataset.alertsPerDay);

function renderEstimate() {
  const { alerts, alerts_per_day: rate } = levels[slider.value];
  const count = createElement("b", { textContent: formatCount(alerts, "alert") });
  const watchedText = minutes < 120 ? formatCount(minutes, "minute") : formatCount(Math.round(minutes / 60), "hour");
  if (minutes) findElement("#alert-estimate").replaceChildren(count, `in the past week at this setting (${watchedText} watched).`);
  else findElement("#alert-estimate").textContent = "Once this camera has been watched for a while, this shows how many alerts each setting would have given.";
  const rateText = rate >= 1 ? `${formatCount(rate, "false alarm")} a day` : `one false alarm in ${Math.round(1 / rate)} days`;
  findElement("#false-alarm-rate").textContent = `Aims at ${rateText} on normal footage.`;
  slider.setAttribute("aria-valuetext", rateText);
  if (saveButton) saveButton.disabled = rate === savedRate;
}
slider.value = levels.findIndex((level) => level.alerts_per_day === savedRate);
slider.oninput = renderEstimate;
renderEstimate();

saveButton?.addEventListener("click", async () => {
  const { alerts_per_day } = levels[slider.value];
  const result = await sendRequest("PATCH", buildCameraUrl("settings"), { alerts_per_day });
  if (!result) return;
  savedRate = alerts_per_day;
  showToast(formatSaveResult(result));
  renderEstimate();
});

for (const button of findElements("[data-action]")) {
  const { question, successText } = ACTIONS[button.dataset.action];
  button.onclick = async () => {
    if (question && !confirm(question)) return;
    if (await sendRequest("POST", buildCameraUrl(button.dataset.action))) showToast(successText);
  };
}
