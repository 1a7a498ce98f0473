// The events page: filters, exports, the timeline and the counters.

import { cards } from "./cards.js";
import { findElement, findElements } from "./common.js";

const filters = new URLSearchParams(location.search);
filters.delete("cursor");

findElement("#show-filters").onclick = ({ currentTarget }) => {
  const form = findElement("#filters");
  form.hidden = !form.hidden;
  currentTarget.setAttribute("aria-expanded", !form.hidden);
};
findElement("#filters").addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

findElement("#day").onchange = ({ target }) => {
  // Typing a year passes through 0002, 0020 and 0202.
  if (target.value && target.value < "1970") return;
  const parameters = new URLSearchParams(target.dataset.query);
  if (target.value) parameters.set("day", target.value);
  location.search = parameters;
};

const counter = findElement("#review-count");
addEventListener("reviewed", ({ detail }) => {
  if (counter && !counter.textContent.includes("+")) {
    counter.dataset.count = Math.max(Number(counter.dataset.count) + detail.countChange, 0);
    counter.textContent = `${counter.dataset.count} to review`;
  }
  // An event that was just marked may no longer match the filter, but it is still on screen.
  for (const link of findElements("[data-export]")) {
    link.search = new URLSearchParams([...filters, ...cards.map(({ dataset }) => ["also", dataset.id])]);
  }
});

async function loadTimeline() {
  const response = await fetch(`/timeline?${filters}`);
  if (response.ok && !response.redirected) findElement("#lanes").innerHTML = await response.text();
}
if (findElement("#lanes")) loadTimeline();

// Browsers allow six connections per host, so a hidden tab closes its stream.
let stream;
let newEventCount = 0;
function connectStream() {
  stream?.close();
  if (document.hidden) return;
  stream = new EventSource(`/api/events/stream?${filters}`);
  stream.addEventListener("event.began", () => {
    newEventCount += 1;
    Object.assign(findElement("#new-events"), { hidden: false, textContent: `${newEventCount} new` });
  });
}
document.addEventListener("visibilitychange", connectStream);
connectStream();
