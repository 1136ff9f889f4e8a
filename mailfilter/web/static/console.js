// Enhancements only: every page works without this script.

const POLL_INTERVAL_MS = 1000;
const PREVIEW_DELAY_MS = 80;

/** Replace the elements that have `ids` with those of the page at `url`. */
async function replaceElements(url, ids, signal) {
  const response = await fetch(url, { signal });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) return location.assign(url);
  for (const id of ids) document.getElementById(id).replaceWith(page.getElementById(id));
}

function schedulePoll() {
  const element = document.querySelector("[data-poll]");
  if (element) setTimeout(() => replaceElements(location.href, [element.id]).finally(schedulePoll), POLL_INTERVAL_MS);
}

function handleShortcut(event) {
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox], [type=range])");
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    document.querySelector("[role=search] input")?.focus();
  } else {
    document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`)?.click();
  }
}

function enableSelection(form) {
  const checkboxes = [...form.querySelectorAll("input[name=id]")];
  const selectAll = form.querySelector("[data-select-all]");
  let anchorIndex = 0;

  function updateToolbar() {
    const count = checkboxes.filter((checkbox) => checkbox.checked).length;
    form.querySelector("[data-selection-count]").textContent = count ? `${count} selected` : "Select messages";
    for (const button of form.querySelectorAll("[data-needs-selection]")) button.disabled = !count;
    selectAll.checked = count === checkboxes.length;
    selectAll.indeterminate = count > 0 && !selectAll.checked;
  }

  form.addEventListener("click", ({ target, shiftKey }) => {
    const index = checkboxes.indexOf(target);
    let range = target === selectAll ? checkboxes : [];
    if (index >= 0) {
      if (shiftKey) range = checkboxes.slice(Math.min(index, anchorIndex), Math.max(index, anchorIndex) + 1);
      anchorIndex = index;
    }
    for (const checkbox of range) checkbox.checked = target.checked;
    updateToolbar();
  });
  addEventListener("pageshow", updateToolbar);
  updateToolbar();
}

function enableLivePreview(form) {
  let timer, controller;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    controller?.abort();
    controller = new AbortController();
    timer = setTimeout(() => {
      const url = `${location.pathname}?${new URLSearchParams(new FormData(form))}`;
      history.replaceState(null, "", url);
      replaceElements(url, form.dataset.live.split(" "), controller.signal).catch((error) => {
        if (error.name !== "AbortError") throw error;
      });
    }, PREVIEW_DELAY_MS);
  });
}

function limitUploadSize(input) {
  input.addEventListener("change", () => {
    input.setCustomValidity(input.files[0]?.size > input.dataset.maxBytes ? "This file is too large." : "");
    input.reportValidity();
  });
}

addEventListener("keydown", handleShortcut);
document.querySelectorAll("[data-selection]").forEach(enableSelection);
document.querySelectorAll("[data-live]").forEach(enableLivePreview);
document.querySelectorAll("[data-max-bytes]").forEach(limitUploadSize);
schedulePoll();

const navigation = document.querySelector(".sidebar nav");
const currentLink = navigation?.querySelector("[aria-current]");
if (currentLink) navigation.scrollLeft = currentLink.offsetLeft - (navigation.clientWidth - currentLink.clientWidth) / 2;
