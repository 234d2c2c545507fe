// The panes of the displayed visit, and the toolbar that applies to all of them.

const toolbar = document.querySelector("#toolbar");
const TOGGLE_IDS_BY_KEY = { r: "red-free", l: "show-lesions", e: "show-evidence", p: "compare" };
const PANE_ACTIONS_BY_KEY = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", z: "actual-size", f: "fit", x: "enlarge" };
const PANE_ACTIONS = {
  "zoom-in": (pane) => pane.zoomBy(ZOOM_STEP),
  "zoom-out": (pane) => pane.zoomBy(1 / ZOOM_STEP),
  "actual-size": (pane) => pane.zoomToActualSize(),
  fit: (pane) => pane.fit(),
  enlarge: (pane) => pane.element.closest(".eye-column").classList.toggle("enlarged"),
  "next-lesion": (pane) => pane.stepLesion(1),
  "previous-lesion": (pane) => pane.stepLesion(-1),
};
let currentPanes = [];
let previousPanes = [];
let activePane = null;

function createPanes(selector) {
  return [...document.querySelectorAll(`${selector}:has(.view)`)].map((element) => {
    const pane = new Pane(element);
    for (const button of element.querySelectorAll("[data-action]")) button.onclick = () => PANE_ACTIONS[button.dataset.action](pane);
    for (const name of ["pointermove", "focusin"]) element.addEventListener(name, () => (activePane = pane));
    return pane;
  });
}

// Resolves when the first image of each eye is on screen.
function openPanes() {
  currentPanes = createPanes(".pane.current");
  activePane = currentPanes[0];
  toolbar.querySelector("#compare").disabled = !document.querySelector(".pane.previous");
  const shownViews = currentPanes.map((pane) => pane.showView(pane.views[0]));
  applyDisplaySettings();
  return Promise.all(shownViews);
}

function closePanes() {
  for (const pane of [...currentPanes, ...previousPanes]) pane.destroy();
  [currentPanes, previousPanes] = [[], []];
}

function openPreviousPanes() {
  previousPanes = createPanes(".pane.previous");
  for (const previousPane of previousPanes) {
    const pane = currentPanes.find(({ element }) => element.dataset.eye === previousPane.element.dataset.eye);
    const findMatchingView = () => previousPane.views.find(({ field }) => field === pane?.view.field);
    const followViewport = () => pane?.request && previousPane.copyViewport(pane);
    previousPane.showView(findMatchingView() ?? previousPane.views[0]).then(followViewport);
    pane?.viewer.addHandler("close", () => {
      const view = pane.request && findMatchingView();
      if (view && view !== previousPane.view) previousPane.showView(view);
    });
    // The images of two visits are not registered, so the previous one can also be moved separately.
    pane?.viewer.addHandler("animation", followViewport);
  }
}

function applyDisplaySettings() {
  const getInput = (id) => toolbar.querySelector(`#${id}`);
  const redFreeFilter = getInput("red-free").checked ? "url(#green-channel)" : "";
  const filter = `${redFreeFilter} brightness(${getInput("brightness").value}) contrast(${getInput("contrast").value})`;
  toolbar.closest("main").style.setProperty("--photograph-filter", filter);
  if (getInput("compare").checked && !previousPanes.length) openPreviousPanes();
}

// Continues in the other eye after the last lesion of one.
function stepThroughLesions(step) {
  const panes = currentPanes.filter((pane) => pane.lesions.length && pane.element.checkVisibility());
  if (step < 0) panes.reverse();
  const pane = panes.find(({ lesionIndex }) => lesionIndex !== -1) ?? panes[0];
  pane?.stepLesion(step);
  if (pane?.lesionIndex === -1) panes[panes.indexOf(pane) + 1]?.stepLesion(step);
}

// Returns whether `key` is a key of the viewer.
function handleViewerKey(key) {
  if (key in TOGGLE_IDS_BY_KEY) toolbar.querySelector(`#${TOGGLE_IDS_BY_KEY[key]}`).click();
  else if (key in PANE_ACTIONS_BY_KEY && activePane) PANE_ACTIONS[PANE_ACTIONS_BY_KEY[key]](activePane);
  else if (key === "j" || key === "k") stepThroughLesions(key === "j" ? 1 : -1);
  else if (key === "n") currentPanes.forEach((pane) => pane.views.length > 1 && pane.showNextView());
  else return false;
  return true;
}

// OpenSeadragon adds a style element unless it finds this attribute, and the content security policy forbids one.
document.querySelector("style").dataset.openseadragonMobileCss = "";
toolbar.addEventListener("input", applyDisplaySettings);
toolbar.querySelector("#reset-display").onclick = () => {
  for (const slider of toolbar.querySelectorAll("[type=range]")) slider.value = slider.defaultValue;
  toolbar.querySelector("#red-free").checked = false;
  applyDisplaySettings();
};
