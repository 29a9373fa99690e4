// The roofline, and the workspace over time.

const frame = { width: 640, height: 250, left: 58, right: 622, top: 12, bottom: 214 };

// Each axis has its `place` for a value, its `ticks`, their `text` and a `title`.
function drawChart(section, x, y, ...marks) {
  const chart = find(`${section} svg`);
  chart.setAttribute("viewBox", `0 0 ${frame.width} ${frame.height}`);
  const middle = (frame.top + frame.bottom) / 2;
  replace(chart,
    x.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${x.place(tick)} ${frame.top}V${frame.bottom}` }),
      svg("text", { x: x.place(tick), y: frame.bottom + 14, "text-anchor": "middle" }, x.text(tick))]),
    y.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${frame.left} ${y.place(tick)}H${frame.right}` }),
      svg("text", { x: frame.left - 5, y: y.place(tick) + 4, "text-anchor": "end" }, y.text(tick))]),
    svg("text", { x: (frame.left + frame.right) / 2, y: frame.height - 4, "text-anchor": "middle" }, x.title),
    svg("text", { transform: `translate(10 ${middle}) rotate(-90)`, "text-anchor": "middle" }, y.title),
    ...marks);
  return chart;
}

function logarithmicAxis(values, from, to, title) {
  const low = Math.floor(Math.log10(values.reduce((a, b) => Math.min(a, b))));
  const high = Math.floor(Math.log10(values.reduce((a, b) => Math.max(a, b)))) + 1;
  const ticks = Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
  const place = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  return { place, ticks, text: (tick) => (tick < 1 ? tick.toPrecision(1) : digits(tick)), title };
}

function linearAxis(most, from, to, text, title) {
  const end = most || 1;
  const decade = 10 ** Math.floor(Math.log10(end / 3));
  const gap = decade * [5, 2, 1].find((factor) => decade * factor <= end / 3);
  const ticks = Array.from({ length: Math.floor(end / gap) + 1 }, (_, i) => i * gap);
  return { place: (value) => from + (value / end) * (to - from), ticks, text: (tick) => (tick ? text(tick) : "0"), title };
}

function roofMarks(x, y) {
  const { flops, bytes } = report.roofs;
  const [peak, stream] = [flops, bytes].map((roofs) => largest(roofs, (roof) => roof.rate).rate);
  const levels = flops.flatMap(({ name, rate }) => [
    svg("path", { class: "roof", d: `M${x.place(rate / stream)} ${y.place(rate)}H${frame.right}` }),
    svg("text", { class: "roof", x: frame.right - 3, y: y.place(rate) - 9, "text-anchor": "end" }, `${name}: ${digits(rate)} GFLOP/s`)]);
  const slopes = bytes.flatMap(({ name, rate }) => {
    const start = Math.max(x.ticks[0], y.ticks[0] / rate);
    const [x0, y0, x1, y1] = [x.place(start), y.place(start * rate), x.place(peak / rate), y.place(peak)];
    const transform = `translate(${x0} ${y0}) rotate(${(Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI})`;
    return [svg("path", { class: "roof", d: `M${x0} ${y0}L${x1} ${y1}` }),
      svg("text", { class: "roof", transform, x: 8, y: -4 }, `${name}: ${digits(rate)} GB/s`)];
  });
  return [...levels, ...slopes];
}

function drawRoofline() {
  const shown = kernels.filter((each) => each.flops > 0 && each.bytes > 0 && each.nanoseconds > 0)
    .sort((a, b) => b.nanoseconds - a.nanoseconds);
  const intensityOf = (kernel) => kernel.flops / kernel.bytes;
  const peaks = report.roofs.flops.map((roof) => roof.rate);
  const ridges = peaks.flatMap((peak) => report.roofs.bytes.map((roof) => peak / roof.rate));
  // Kernels too brief to matter would stretch the axes, so they are held at the edges.
  const notable = shown.filter((kernel, rank) => rank === 0 || shareOf(kernel) > 0.0002);
  const x = logarithmicAxis([0.5, ...ridges, ...notable.map(intensityOf)], frame.left, frame.right, "FLOP per byte");
  const y = logarithmicAxis([peaks[0] / 20, ...peaks.map((peak) => 1.6 * peak), ...notable.map((each) => rateOf(each, "flops"))],
    frame.bottom, frame.top, "GFLOP/s");
  const held = (axis, value) => axis.place(Math.min(Math.max(value, axis.ticks[0]), axis.ticks.at(-1)));
  const dots = shown.map((kernel) => svg("circle", {
    class: "kernel", cx: held(x, intensityOf(kernel)), cy: held(y, rateOf(kernel, "flops")),
    r: 2.5 + 14 * Math.sqrt(shareOf(kernel)), onclick: () => select(slowestOf(kernel)),
  }, svg("title", {}, `${kernel.name}: ${percentText(shareOf(kernel))} of the time, ` +
    `${digits(rateOf(kernel, "flops"))} GFLOP/s, ${digits(rateOf(kernel, "bytes"))} GB/s`)));
  drawChart("#roofline", x, y, roofMarks(x, y), dots);
  find("#roofline p").textContent = `A dot is a kernel, sized by its time. The roofs are ${report.roofs.method}. ` +
    "Work is nominal, so narrow types and skipped blocks can pass a roof.";
  selection.listeners.push((step) => dots.forEach((dot, i) => dot.classList.toggle("selected", shown[i].name === step?.kernel)));
}

function drawWorkspace() {
  const note = find("#workspace p");
  if (steps.length === 0 || steps.some((step) => step.workspace === null)) {
    note.textContent = "The library does not say how much each step holds at these sizes.";
    return;
  }
  const peak = largest(steps, (step) => step.workspace);
  const x = linearAxis(whole.nanoseconds, frame.left, frame.right, timeText, "time in the call");
  const y = linearAxis(1.05 * peak.workspace || 4, frame.bottom, frame.top, bytesText, "");
  let elapsed = 0;
  const ends = steps.map((step) => x.place((elapsed += step.nanoseconds)));
  const outline = steps.map((step, i) => `V${y.place(step.workspace).toFixed(1)}H${ends[i].toFixed(2)}`).join("");
  const [marker, hint] = [svg("path", { class: "marker" }), svg("title")];
  const stepUnder = (event) => {
    const place = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse()).x;
    return steps[ends.findIndex((end) => end >= place)] ?? steps.at(-1);
  };
  const pointer = svg("rect", {
    class: "pointer", x: frame.left, y: frame.top, width: frame.right - frame.left, height: frame.bottom - frame.top,
    onclick: (event) => select(stepUnder(event)),
    onpointermove: (event) => (hint.textContent = `${stepUnder(event).kernel}: ${bytesText(stepUnder(event).workspace)}`),
  }, hint);
  const area = svg("path", { class: "area", d: `M${frame.left} ${frame.bottom}${outline}V${frame.bottom}` });
  const chart = drawChart("#workspace", x, y, area, marker, pointer);
  replace(note, `Intermediate tensors whose size does not depend on data. The peak is ${bytesText(peak.workspace)}, at`,
    html("button", { onclick: () => select(peak) }, `${peak.number}. ${peak.kernel}`));
  selection.listeners.push((step) => marker.setAttribute("d",
    step ? `M${ends[steps.indexOf(step)] - (x.place(step.nanoseconds) - frame.left) / 2} ${frame.top}V${frame.bottom}` : ""));
}
