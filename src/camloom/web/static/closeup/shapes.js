// Lines and zones over the picture, drawn and dragged with Konva. Points are in fractions of the frame.

const COLOURS = { zones: "#46dcff", lines: "#ff78dc" };
const HANDLE_PX = matchMedia("(pointer: coarse)").matches ? 12 : 7;

// Konva empties its container by giving it "" as markup. Nothing else ever passes.
globalThis.trustedTypes?.createPolicy("default", { createHTML: (text) => (text === "" ? "" : null) });

export const within = (value) => Math.round(Math.min(Math.max(value, 0), 1) * 1e4) / 1e4;

// As far as it goes, with all its points in the frame.
export function shifted(points, by) {
  const step = by.map((wish, axis) => {
    const values = points.map((point) => point[axis]);
    return Math.min(Math.max(wish, -Math.min(...values)), 1 - Math.max(...values));
  });
  return points.map((point) => point.map((value, axis) => within(value + step[axis])));
}

export class Shapes {
  // `on` has `select(region, index)`, `moved()` and `tap(point)`.
  constructor(container, on) {
    this.stage = new Konva.Stage({ container, width: 1, height: 1 });
    this.layer = new Konva.Layer();
    this.on = on;
    this.stage.add(this.layer);
    this.stage.on("pointerclick", () => on.tap(this.fraction(this.stage.getPointerPosition())));
  }

  fraction = ({ x, y }) => [within(x / this.stage.width()), within(y / this.stage.height())];
  pixels = ([x, y]) => ({ x: x * this.stage.width(), y: y * this.stage.height() });

  show(regions, selected, index, canDrag) {
    this.layer.destroyChildren();
    for (const region of regions) this.add(region, region === selected, index, canDrag);
    this.layer.draw(); // now, since a tap can only hit what has been drawn
  }

  add(region, isSelected, selectedIndex, canDrag) {
    const [colour, isZone] = [COLOURS[region.kind], region.kind === "zones"];
    const group = new Konva.Group({ draggable: canDrag, listening: canDrag });
    const style = { stroke: colour, strokeWidth: isSelected ? 3 : 2 };
    const outline = new Konva.Line({ ...style, closed: isZone, fill: `${colour}24`, hitStrokeWidth: 24 });
    const arrow = new Konva.Arrow({ ...style, fill: colour, points: [], visible: !isZone && region.points.length > 1 });
    const label = new Konva.Label({ listening: false });
    label.add(new Konva.Tag({ fill: "#0b0f15d9" }), new Konva.Text({ text: region.name, fill: colour, padding: 4 }));
    const handles = (isSelected ? region.points : []).map((_, index) => {
      const fill = index === selectedIndex ? "#fff" : "#0b0f15";
      const handle = new Konva.Circle({ ...style, radius: HANDLE_PX, fill, hitStrokeWidth: 20, draggable: true });
      handle.on("dragmove", () => {
        region.points[index] = this.fraction(handle.position());
        place();
      });
      return handle;
    });
    const place = () => {
      const points = region.points.map(this.pixels);
      outline.points(points.flatMap(({ x, y }) => [x, y]));
      handles.forEach((handle, index) => handle.position(points[index]));
      const [first = { x: 0, y: -99 }] = [...points].sort((a, b) => a.x + a.y - b.x - b.y);
      label.position({ x: Math.min(first.x + 10, this.stage.width() - label.width()), y: first.y + 10 });
      if (!arrow.visible()) return;
      // "In" is to the right of one who walks along the line.
      const [a, b] = points.slice((points.length >> 1) - 1);
      const [x, y, scale] = [(a.x + b.x) / 2, (a.y + b.y) / 2, 30 / (Math.hypot(b.x - a.x, b.y - a.y) || 1)];
      arrow.points([x, y, x - (b.y - a.y) * scale, y + (b.x - a.x) * scale]);
    };
    group.on("pointerclick", ({ target }) => this.on.select(region, handles.indexOf(target)));
    group.on("dragend", ({ target }) => {
      region.points = shifted(region.points, [group.x() / this.stage.width(), group.y() / this.stage.height()]);
      this.on.select(region, handles.indexOf(target));
      this.on.moved();
    });
    this.layer.add(group.add(outline, arrow, label, ...handles));
    place();
  }
}
