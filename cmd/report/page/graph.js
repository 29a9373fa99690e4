// One module at a time: its submodules and its own steps in order, with arcs from writers to readers.

const graph = { path: [], page: 0, rowsOnPage: 200, rowHeight: 32, margin: 64 };

function liesIn(step, path) {
  const own = pathOf(step.module);
  return path.every((name, depth) => own[depth] === name);
}

function nodesIn(path) {
  const inside = steps.filter((step) => liesIn(step, path));
  return totalsBy((step) => [pathOf(step.module)[path.length] ?? step], inside);
}

// A module of one step stands for that step.
const isModule = (node) => node.members.length > 1;

function openModule(path, passesThrough) {
  const nodes = nodesIn(path);
  if (passesThrough && nodes.length === 1 && isModule(nodes[0])) return openModule([...path, nodes[0].name], true);
  Object.assign(graph, { path, page: 0 });
  drawGraph();
}

function chipsOf(members, most) {
  const names = new Set(members.flatMap((step) => step.operations.map(([name]) => name)));
  return [...names].slice(0, most).map((name) => html("span", { class: "chip" }, name));
}

function rowOf(node, longest) {
  const step = isModule(node) ? null : node.members[0];
  const name = step ? pathOf(step.module).slice(graph.path.length).join(".") || step.kernel : `${node.name} ›`;
  const holds = step ? chipsOf([step], 12) : [`${counted(node.members.length, "step")} `, ...chipsOf(node.members, 12)];
  const attributes = {
    class: `node share ${step ? "step" : "module"} ${node.members.includes(selection.step) ? "selected" : ""}`,
    style: `--share: ${percentText(node.nanoseconds / (longest || 1))}`,
    onclick: () => (step ? select(step) : openModule([...graph.path, node.name], true)),
  };
  return html("button", attributes,
    html("span", { class: "name" }, name),
    html("span", { class: "holds quiet" }, holds),
    html("span", {}, timeText(node.nanoseconds)));
}

function arcsOf(nodes) {
  const rowByStep = new Map(nodes.flatMap((node, row) => node.members.map((step) => [step.number, row])));
  const y = (row) => row * graph.rowHeight + 14;
  const x = graph.margin - 4;
  const arcs = nodes.flatMap((node, row) => {
    const writers = new Set(node.members.flatMap((step) => step.after.map((number) => rowByStep.get(number))));
    return [...writers].filter((from) => from !== undefined && from !== row).map((from) => {
      const bend = x - Math.min(x * 1.3, 12 * Math.sqrt(Math.abs(row - from)));
      return svg("path", { d: `M${x} ${y(from)}C${bend} ${y(from)} ${bend} ${y(row)} ${x} ${y(row)}` });
    });
  });
  const dots = nodes.map((_, row) => svg("circle", { cx: x, cy: y(row), r: 2.5 }));
  return svg("svg", { width: graph.margin, height: nodes.length * graph.rowHeight }, arcs, dots);
}

function drawGraph() {
  const all = nodesIn(graph.path);
  const first = graph.page * graph.rowsOnPage;
  const nodes = all.slice(first, first + graph.rowsOnPage);
  const longest = all.reduce((most, node) => Math.max(most, node.nanoseconds), 0);
  replace(find("#nodes"), arcsOf(nodes), nodes.map((node) => rowOf(node, longest)));
  replace(find("#path"), ["all", ...graph.path].flatMap((name, depth) => [
    depth === 0 ? "" : "›",
    html("button", { "aria-current": depth === graph.path.length, onclick: () => openModule(graph.path.slice(0, depth)) }, name),
  ]));
  const turn = (label, by, isPossible) => {
    const onclick = () => {
      graph.page += by;
      drawGraph();
    };
    return html("button", isPossible ? { onclick } : { disabled: "" }, label);
  };
  replace(find("#pages"), all.length <= graph.rowsOnPage ? [] : [
    turn("Earlier", -1, first > 0),
    `${digits(first + 1)} to ${digits(first + nodes.length)} of ${digits(all.length)}`,
    turn("Later", 1, first + nodes.length < all.length),
  ]);
}

function showInGraph(step) {
  if (!step) return drawGraph();
  graph.path = pathOf(step.module);
  while (graph.path.length > 0 && steps.filter((other) => liesIn(other, graph.path)).length === 1) graph.path.pop();
  const place = nodesIn(graph.path).findIndex((node) => node.members.includes(step));
  graph.page = Math.floor(place / graph.rowsOnPage);
  drawGraph();
  const view = find("#graph .scrolls");
  const top = (place % graph.rowsOnPage) * graph.rowHeight;
  if (top < view.scrollTop || top > view.scrollTop + view.clientHeight - graph.rowHeight) view.scrollTop = top;
}
