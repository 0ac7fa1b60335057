// Insert a zoomable timeline above a static figure. interactive_timeline.py supplies the data.
(async () => {
  const data = JSON.parse(document.getElementById("timeline-data").textContent);
  const figure = document.querySelector(`figure[data-name="${data.figure}"]`);
  const isTouchScreen = matchMedia("(pointer: coarse)").matches;
  const createElement = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);
  const appendElement = (parent, tag, properties) => parent.appendChild(createElement(tag, properties));
  const field = (name) => ({ field: name });
  const [counts, spans] = [new Bokeh.ColumnDataSource(), new Bokeh.ColumnDataSource()];
  const marker = new Bokeh.ColumnDataSource({ data: { x: [], count: [] } });
  const range = new Bokeh.Range1d();

  const container = createElement("div", { id: "timeline", className: "timeline" });
  figure.before(container);
  const controls = appendElement(container, "p");
  const plotElement = appendElement(container, "div");
  // Bokeh's tooltip needs a moving mouse: it ignores taps, and goes stale when the range changes.
  const readout = appendElement(container, "output");
  let pointerFraction = 1; // of the plot's width

  function loadSeries(series) {
    const [first, stop] = data.bounds.slice(series, series + 2);
    const sliceColumn = ([name, values]) => [name, values.slice(first, stop).map((value) => value ?? NaN)];
    counts.data = Object.fromEntries(Object.entries(data.columns).map(sliceColumn));
    const { x } = counts.data;
    const step = (x.at(-1) - x[0]) / (x.length - 1) || 1;
    const halfStep = data.thinned ? 0 : step / 2;
    const getDepartureColumn = (name) =>
      data.departures[name].filter((_, i) => data.departures.series[i] === series);
    spans.data = {
      left: getDepartureColumn("left").map((left) => left - halfStep),
      right: getDepartureColumn("right").map((right) => right + halfStep),
      colour: getDepartureColumn("raised").map((raised) => (raised ? "#e69f00" : "#009e73")),
    };
    const padding = step * Math.max(2, x.length / 100);
    const [start, end] = [x[0] - padding, x.at(-1) + padding];
    range.setv({ bounds: [start, end], min_interval: Math.min(6 * step, end - start) });
    resetZoom();
  }

  function resetZoom() {
    pointerFraction = 1;
    range.setv({ start: range.bounds[0], end: range.bounds[1] });
    updateReadout();
  }

  // Show the values of the row nearest to the pointer, or of the last row before any pointer event.
  function updateReadout() {
    const { x, time, count, usual, low, high, fitted } = counts.data;
    const target = range.start + pointerFraction * (range.end - range.start);
    const row = x.reduce((best, value, i) => (Math.abs(value - target) < Math.abs(x[best] - target) ? i : best), 0);
    const format = ({ [row]: value }) =>
      Number.isNaN(value) ? "missing" : value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 2 : 0 });
    readout.replaceChildren(
      createElement("b", { textContent: `${time[row]}: ${format(count)}` }),
      createElement("span", { textContent: `usual ${format(usual)} (${format(low)} to ${format(high)})` }),
      createElement("span", { textContent: `fitted ${format(fitted)}` }),
    );
    marker.data = { x: [x[row]], count: [count[row]] };
  }

  function trackPointer({ x }) {
    pointerFraction = Math.min(1, Math.max(0, (x - range.start) / (range.end - range.start)));
    updateReadout();
  }

  function zoomIn({ x }) {
    const factor = Math.max(1 / 3, range.min_interval / (range.end - range.start));
    range.setv({ start: x + factor * (range.start - x), end: x + factor * (range.end - x) });
  }

  function createPlot() {
    const plot = Bokeh.Plotting.figure({
      height: 300,
      sizing_mode: "stretch_width",
      x_range: range,
      x_axis_type: data.dated ? "datetime" : "linear",
      // Wheel zoom serves for pinches. With a mouse, it would stop the wheel from scrolling the page.
      tools: `xbox_zoom,xpan${isTouchScreen ? ",xwheel_zoom" : ""}`,
      active_drag: isTouchScreen ? null : "xbox_zoom", // an active drag tool stops a swipe from scrolling
      toolbar_location: "above",
    });
    plot.toolbar.logo = null;
    // Bokeh would set a label between dollar signs as mathematics.
    plot.yaxis.axis_label = new Bokeh.PlainText({ text: data.unit });
    plot.yaxis.axis_label_text_font_style = "normal";
    if (data.dated) {
      const [clock, day] = ["%H:%M\n%-d %b %Y", "%-d %b\n%Y"];
      const formats = { minutes: clock, hourmin: clock, hours: clock, days: day, months: "%b\n%Y" };
      plot.xaxis.formatter = new Bokeh.DatetimeTickFormatter({ ...formats, seconds: "%T", minsec: "%T" });
    }
    const [x, source] = [field("x"), counts];
    plot.vstrip({ x0: field("left"), x1: field("right"), color: field("colour"), alpha: 0.3, source: spans });
    plot.varea({ x, y1: field("low"), y2: field("high"), color: "#0072b2", alpha: 0.2, source });
    plot.line({ x, y: field("count"), color: "#555555", source });
    plot.line({ x, y: field("fitted"), color: "#0072b2", line_width: 1.5, source });
    plot.scatter({ x, y: field("count"), color: "#1b1f23", size: 7, source: marker });
    for (const name of ["mousemove", "tap"]) plot.on_event(name, { execute: trackPointer });
    if (isTouchScreen) plot.on_event("doubletap", { execute: zoomIn });
    return plot;
  }

  // The links exist only where scripts run, as the timeline does.
  function insertLinks() {
    const createLink = (textContent) => createElement("a", { href: "#timeline", textContent });
    document.querySelector(".abstract figure").prepend(createLink("Explore the timeline ↓"));
    const entry = createElement("li");
    entry.append(createLink("Interactive timeline"));
    document.querySelector("nav ul").prepend(entry);
  }

  if (data.labels.length > 1) {
    const menu = appendElement(controls, "select", { ariaLabel: "Series" });
    for (const value of data.order) appendElement(menu, "option", { value, textContent: data.labels[value] });
    menu.onchange = () => loadSeries(Number(menu.value));
  }
  appendElement(controls, "button", { textContent: "Zoom out", onclick: resetZoom });
  controls.append(
    (isTouchScreen ? "Tap for values, and double-tap to zoom. " : "Point for values, and drag to zoom. ") +
      "Counts are grey, the fitted level is blue, the band is the usual range, and departures are shaded." +
      (data.thinned ? " Of each short stretch, only the count furthest from usual is drawn." : ""),
  );
  loadSeries(data.order[0]);
  range.change.connect(updateReadout);
  insertLinks();
  await Bokeh.Plotting.show(createPlot(), plotElement);
})();
