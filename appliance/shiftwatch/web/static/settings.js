// The forms for cameras, receivers, storage and users.
import { capitalizeFirst, createElement, findElement, findElements, sendRequest } from "./common.js";
import { fillForm, readForm } from "./forms.js";

function showResult(form, text, severity) {
  Object.assign(findElement("[data-result]", form), { hidden: !text, textContent: capitalizeFirst(text), className: `notice ${severity}` });
}

const sendFormRequest = (form, method, url, body) =>
  sendRequest(method, url, body, { other: (detail) => showResult(form, `${detail}.`, "error") });

/** Disables the form's buttons while `task` runs. */
async function runTask(form, progressText, task) {
  const buttons = findElements("button", form);
  showResult(form, progressText, "accent");
  for (const button of buttons) button.disabled = true;
  await task();
  for (const button of buttons) button.disabled = false;
  if (findElement("[data-result]", form).textContent === progressText) showResult(form, "", "");
}

/** Returns the name and the values, or null after showing an error. */
async function readItem(form) {
  const { name = form.dataset.name, ...values } = readForm(form);
  const serviceUrl = findElement("[data-devices] [aria-pressed=true]", form)?.value;
  if (serviceUrl) {
    const login = { service_url: serviceUrl, username: values.username ?? "", password: values.password ?? "" };
    const streams = await sendFormRequest(form, "POST", "/api/onvif/streams", login);
    if (!streams) return null;
    Object.assign(values, streams);
  }
  // The ntfy app shows a topic's web address, which Apprise spells differently.
  if (findElement("[data-service]", form)?.value === "ntfy") values.url = values.url.replace(/^http(s?):/i, "ntfy$1:");
  return { name, values };
}

const buildUrl = (form, name, suffix = "") => `/api/settings/${form.dataset.section}${suffix}?${new URLSearchParams({ name })}`;

/** Returns the item's name, or null after showing an error. */
async function saveItem(form) {
  const item = await readItem(form);
  if (!item) return null;
  const { section, name: savedName } = form.dataset;
  if (item.name !== savedName) {
    const existing = await sendFormRequest(form, "GET", "/api/settings");
    if (existing && Object.hasOwn(existing[section], item.name)) showResult(form, `The name “${item.name}” is taken.`, "error");
    if (!existing || Object.hasOwn(existing[section], item.name)) return null;
  }
  if (!(await sendFormRequest(form, "PUT", buildUrl(form, item.name), item.values))) return null;
  // A test has saved it under its earlier name.
  if (savedName && savedName !== item.name) await sendFormRequest(form, "DELETE", buildUrl(form, savedName));
  return (form.dataset.name = item.name);
}

async function testCamera(form) {
  const picture = findElement("[data-picture]", form);
  picture.hidden = true;
  const item = await readItem(form);
  const result = item && (await sendFormRequest(form, "POST", buildUrl(form, form.dataset.name, "/test"), item.values));
  if (!result) return;
  Object.assign(picture, { src: `data:image/jpeg;base64,${result.picture}`, hidden: false });
  const advice = result.width * result.height > 1280 * 720 ? " Its smaller substream would work as well, for far less load." : "";
  showResult(form, `The camera works, at ${result.width} × ${result.height}.${advice}`, "success");
}

async function testReceiver(form) {
  const name = await saveItem(form);
  if (name && (await sendFormRequest(form, "POST", buildUrl(form, name, "/test")))) showResult(form, "Saved, and the test was sent.", "success");
}

async function discoverCameras(form) {
  const devices = await sendFormRequest(form, "POST", "/api/onvif/discover");
  if (!devices) return;
  const list = findElement("[data-devices]", form);
  const selectDevice = (button, name) => {
    const isSelected = button.getAttribute("aria-pressed") !== "true";
    for (const other of list.children) other.setAttribute("aria-pressed", isSelected && other === button);
    findElement("[data-addresses]", form).hidden = form.elements.url.disabled = isSelected;
    form.elements.name.value ||= name;
  };
  list.hidden = !devices.length;
  list.replaceChildren(
    ...devices.map(({ host, name, model, service_url: value }) => {
      const textContent = [...new Set([name, model, host])].filter(Boolean).join(" · ");
      return createElement("button", { type: "button", value, textContent, onclick: ({ target }) => selectDevice(target, name || host) });
    }),
  );
  findElement("[data-addresses]", form).hidden = form.elements.url.disabled = false;
  if (!devices.length) showResult(form, "No camera answered. Turn on ONVIF in the camera’s own settings, or paste its stream address.", "warning");
}

for (const form of findElements("[data-section]")) {
  const { section, item, next } = form.dataset;
  const bindButton = (selector, handler) => findElement(selector, form)?.addEventListener("click", handler);
  fillForm(form, JSON.parse(item));
  bindButton("[data-discover]", () => runTask(form, "Searching…", () => discoverCameras(form)));
  bindButton("[data-test]", () => {
    if (form.reportValidity()) runTask(form, "Testing…", () => (section === "cameras" ? testCamera : testReceiver)(form));
  });
  bindButton("[data-remove]", async () => {
    const { name } = form.dataset;
    if (confirm(`Remove “${name}”?`) && (await sendFormRequest(form, "DELETE", buildUrl(form, name)))) location.reload();
  });
  form.onsubmit = (submitEvent) => {
    submitEvent.preventDefault();
    runTask(form, "Saving…", async () => {
      const name = await saveItem(form);
      if (!name) return;
      if (next) location.assign(next.endsWith("=") ? next + encodeURIComponent(name.normalize()) : next);
      else if (item === "{}") location.reload();
      else showResult(form, "Saved.", "success");
    });
  };
  const service = findElement("[data-service]", form);
  if (service) {
    service.onchange = () => {
      const { example, hint } = service.selectedOptions[0].dataset;
      form.elements.url.placeholder = example;
      findElement("[data-service-hint]", form).textContent = hint;
    };
    service.onchange();
  }
}

for (const form of findElements("[data-user]")) {
  fillForm(form, JSON.parse(form.dataset.user));
  form.onsubmit = async (submitEvent) => {
    submitEvent.preventDefault();
    const { action, name, ...values } = { ...readForm(form), action: submitEvent.submitter.value };
    if (action === "remove" && !confirm(`Remove “${name}”?`)) return;
    const method = { add: "POST", change: "PATCH", remove: "DELETE" }[action];
    if (await sendFormRequest(form, method, `/api/users?${new URLSearchParams({ name })}`, values)) location.reload();
  };
}
