// One zooming view of an eye's images. In viewport coordinates, the analysis grid is the unit square.

const LESION_NAMES = { exudates: "Exudate", haemorrhages: "Haemorrhage", microaneurysms: "Microaneurysm", cotton_wool: "Cotton-wool spot" };
const LESION_CONTEXT = 0.08;
// Decoding a large image blocks the page, so the previews of both eyes are painted first.
const FULL_SIZE_DELAY_MS = 150;
const ZOOM_STEP = 1.6;

const createGridRect = () => new OpenSeadragon.Rect(0, 0, 1, 1);

function createSvgElement(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [attribute, value] of Object.entries(attributes)) element.setAttribute(attribute, value);
  element.append(...children);
  return element;
}

function computeLesionBounds({ points }) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [left, top] = [xs, ys].map((values) => Math.min(...values) - LESION_CONTEXT);
  const [right, bottom] = [xs, ys].map((values) => Math.max(...values) + LESION_CONTEXT);
  return new OpenSeadragon.Rect(left, top, right - left, bottom - top);
}

class Pane {
  #isFitted = true;
  #homeBounds = createGridRect();

  constructor(element) {
    this.element = element;
    this.views = [...element.querySelectorAll(".view")].map((button) => ({ button, ...JSON.parse(button.dataset.view) }));
    this.viewer = OpenSeadragon({
      element: element.querySelector(".canvas-container"),
      drawer: "canvas",
      showNavigationControl: false,
      preserveViewport: true,
      maxZoomPixelRatio: 4,
      minZoomImageRatio: 0.7,
      animationTime: 0.25,
      zoomPerScroll: 1.35,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    });
    Object.assign(this.viewer.canvas, { role: "img", ariaLabel: `${element.ariaLabel}. The arrow keys pan.` });
    // The other default keys rotate and mirror the image, or are grades.
    this.viewer.addHandler("canvas-key", (event) => (event.preventDefaultAction = !event.originalEvent.key.startsWith("Arrow")));
    // The default filter skips pixels when it reduces an image, which would hide microaneurysms.
    this.viewer.addHandler("tile-drawing", ({ context }) => (context.imageSmoothingQuality = "high"));
    this.viewer.addHandler("zoom", () => this.#renderZoom());
    this.viewer.addHandler("after-resize", () => this.#isFitted && requestAnimationFrame(() => this.viewer.viewport && this.fit(true)));
    for (const name of ["canvas-scroll", "canvas-drag", "canvas-pinch", "canvas-double-click"]) {
      this.viewer.addHandler(name, () => (this.#isFitted = false));
    }
    for (const view of this.views) view.button.onclick = () => this.showView(view);
  }

  get unviewedViews() {
    return this.views.filter((view) => !view.isOptional && !view.button.classList.contains("viewed"));
  }

  // Resolves when the view is on screen, or has failed to load.
  async showView(view) {
    const request = (this.request = {});
    const isCurrent = () => this.request === request;
    Object.assign(this, { view, lesions: [], lesionIndex: -1 });
    for (const { button } of this.views) button.ariaPressed = button === view.button;
    Object.assign(this.element.querySelector(".caption"), { textContent: view.caption, title: view.caption });
    this.element.querySelector(".load-error").hidden = true;
    this.viewer.close();
    this.#renderLesionStatus();
    const { url, geometry } = view;
    const isLoaded = Boolean(url) && (await this.#addImage(url, { x: 0, y: 0, width: 1 }, isCurrent));
    if (!isCurrent()) return;
    this.element.querySelector(".load-error").hidden = isLoaded;
    // An original without a preview may be undecodable, which must not prevent signing.
    if (isLoaded || !view.isPreview) view.button.classList.add("viewed");
    if (!isLoaded) return;
    this.lesions = geometry?.lesions ?? [];
    this.#addLayers(view.layerUrls, Boolean(geometry));
    this.#renderLesionStatus(Boolean(geometry) && "lesions" in view.layerUrls);
    // The grid extends beyond an image whose field is cropped.
    const { x, y, width, height } = geometry?.bounds ?? this.#topImage.getBounds();
    const imageBounds = new OpenSeadragon.Rect(x, y, width, height);
    this.#homeBounds = geometry ? imageBounds.intersection(createGridRect()) : imageBounds;
    this.fit(true);
    this.#renderZoom();
    if (geometry) this.#addFullSizeImage(view.fullSizeUrl, { x, y, width }, isCurrent);
  }

  showNextView() {
    return this.showView(this.views[(this.views.indexOf(this.view) + 1) % this.views.length]);
  }

  fit(isImmediate = false) {
    this.#isFitted = true;
    this.viewer.viewport.fitBounds(this.#homeBounds, isImmediate);
  }

  zoomBy(factor) {
    this.#isFitted = false;
    this.viewer.viewport.zoomBy(factor).applyConstraints();
  }

  zoomToActualSize() {
    this.#isFitted = false;
    if (this.#topImage) this.viewer.viewport.zoomTo(this.#topImage.imageToViewportZoom(1));
  }

  copyViewport(pane) {
    if (pane.#isFitted) return this.fit(true);
    this.#isFitted = false;
    this.viewer.viewport.fitBounds(pane.viewer.viewport.getBounds(true), true);
  }

  // An index outside the list shows the whole image again.
  showLesion(index) {
    const lesion = this.lesions[index];
    this.lesionIndex = lesion ? index : -1;
    this.#renderLesionStatus();
    this.element.querySelectorAll("polygon").forEach((outline, outlineIndex) => outline.classList.toggle("selected", outlineIndex === index));
    if (!lesion) return this.fit();
    this.#isFitted = false;
    this.viewer.viewport.fitBounds(computeLesionBounds(lesion));
  }

  stepLesion(step) {
    this.showLesion(this.lesionIndex === -1 && step < 0 ? this.lesions.length - 1 : this.lesionIndex + step);
  }

  destroy() {
    this.request = null;
    this.viewer.destroy();
  }

  get #topImage() {
    const count = this.viewer.world.getItemCount();
    return count ? this.viewer.world.getItemAt(count - 1) : null;
  }

  #addImage(url, bounds, isCurrent) {
    const { promise, resolve } = Promise.withResolvers();
    // The source loads outside the viewer's queue, so that a slow image neither delays nor covers a later one.
    const tileSource = new OpenSeadragon.ImageTileSource({ url, buildPyramid: false });
    tileSource.addHandler("open-failed", () => resolve(false));
    tileSource.addHandler("ready", () => {
      if (!isCurrent()) return resolve(false);
      this.viewer.addTiledImage({ tileSource, ...bounds, success: () => resolve(true), error: () => resolve(false) });
    });
    return promise;
  }

  // The layers are an overlay, so that the display filters apply only to the photograph.
  // Lesion outlines are vectors if the geometry has them, so that they stay thin at any zoom.
  #addLayers(layerUrls, hasOutlines) {
    const layers = Object.entries(layerUrls)
      .filter(([name]) => !(hasOutlines && name === "lesions"))
      .map(([name, src]) => createElement("img", { className: `layer ${name}`, alt: "", loading: "lazy", src }));
    const outlines = this.lesions.map(({ points, colour }) => createSvgElement("polygon", { points: points.join(" "), stroke: `rgb(${colour})` }));
    layers.push(createSvgElement("svg", { class: "layer lesions", viewBox: "0 0 1 1" }, ...outlines));
    this.viewer.addOverlay(createElement("div", { className: "layers" }, ...layers), createGridRect());
  }

  async #addFullSizeImage(url, bounds, isCurrent) {
    await new Promise((resolve) => setTimeout(resolve, FULL_SIZE_DELAY_MS));
    const isLoaded = isCurrent() && (await this.#addImage(url, bounds, isCurrent));
    if (!isCurrent()) return;
    if (!isLoaded) this.element.querySelector(".caption").prepend("Reduced resolution: the original could not be loaded. ");
    this.#renderZoom();
  }

  #renderLesionStatus(isAssessed = this.lesions.length > 0) {
    const [lesion, count] = [this.lesions[this.lesionIndex], this.lesions.length];
    const status = this.element.querySelector(".lesion-status");
    status.textContent = lesion ? `${this.lesionIndex + 1} of ${count}: ${LESION_NAMES[lesion.type]}` : `${count} marked`;
    status.parentElement.hidden = !isAssessed;
    for (const button of status.parentElement.querySelectorAll("button")) button.disabled = !count;
  }

  #renderZoom() {
    const isPreview = this.viewer.world.getItemCount() === 1 && this.view.isPreview;
    const zoom = this.#topImage?.viewportToImageZoom(this.viewer.viewport.getZoom());
    this.element.querySelector(".zoom-status").textContent = zoom ? `${Math.round(100 * zoom)}%${isPreview ? " of the preview" : ""}` : "";
  }
}
