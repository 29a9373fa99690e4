// Time by module, kernel, source line and step, and the details of one step.

const enclosing = (path) => path.map((_, depth) => path.slice(0, depth + 1).join("."));
const isNumbered = (name) => /^\d+$/.test(name);

// Each gives a step's keys. A module's time includes its submodules'.
const groupings = {
  "layer": (step) => [pathOf(step.module).map((name) => (isNumbered(name) ? "*" : name)).join(".") || "(no module)"],
  "module": (step) => (step.module === "" ? ["(no module)"] : enclosing(pathOf(step.module))),
  "kernel": (step) => [step.kernel],
  "line": (step) => [step.source || "(no line)"],
  "step": (step) => [`${step.number}. ${step.kernel}`],
};
const table = { grouping: "layer", rows: 0, moreRows: 100 };

function tableRowOf(total, longest) {
  const onclick = () => (table.grouping === "module" && slowestOf(total).module !== ""
    ? openModule(pathOf(total.name))
    : select(slowestOf(total)));
  const figures = [timeText(total.nanoseconds), percentText(shareOf(total)), digits(total.runs),
    digits(rateOf(total, "flops")), digits(rateOf(total, "bytes"))];
  return html("tr", {},
    html("td", { class: "share", style: `--share: ${percentText(total.nanoseconds / (longest || 1))}` },
      html("button", { title: total.name, onclick }, html("bdi", {}, total.name))),
    figures.map((text) => html("td", {}, text)));
}

function drawTable(grouping = table.grouping, rows = table.moreRows) {
  Object.assign(table, { grouping, rows });
  const wanted = find("#filter").value.toLowerCase();
  const matches = (step) => [step.kernel, step.module, step.source].some((text) => text.toLowerCase().includes(wanted));
  const totals = totalsBy(groupings[grouping], steps.filter(matches)).sort((a, b) => b.nanoseconds - a.nanoseconds);
  replace(find("#groupings"), Object.keys(groupings).map((name) =>
    html("button", { "aria-current": name === grouping, onclick: () => drawTable(name) }, name)));
  replace(find("thead"), html("tr", {}, [grouping, "time", "share", "runs", "GFLOP/s", "GB/s"].map((text) => html("th", {}, text))));
  replace(find("tbody"), totals.slice(0, rows).map((total) => tableRowOf(total, totals[0].nanoseconds)));
  // A long path loses its start, and any other name its end.
  find("tbody").classList.toggle("of-modules", grouping === "layer" || grouping === "module");
  find("#more").hidden = totals.length <= rows;
  find("#more").textContent = `Show more of ${digits(totals.length)}`;
}

function drawDetails(step) {
  const details = find("#details");
  details.hidden = !step;
  if (!step) return;
  const links = (label, others) => (others.length === 0 ? [] : [
    label,
    ...others.slice(0, 20).map((other) => html("button", { onclick: () => select(other) }, `${other.number}. ${other.kernel}`)),
    others.length > 20 ? `and ${digits(others.length - 20)} more ` : "",
  ]);
  const figures = [`${timeText(step.nanoseconds)} (${percentText(shareOf(step))})`, counted(step.runs, "run"),
    `${digits(rateOf(step, "flops"))} GFLOP/s`, `${digits(rateOf(step, "bytes"))} GB/s`];
  if (step.workspace !== null) figures.push(`${bytesText(step.workspace)} of workspace`);
  const chipOf = ([name, module]) =>
    html("span", { class: "chip" }, module === step.module || module === "" ? name : `${name} of ${module}`);
  replace(details,
    html("button", { onclick: () => select(null) }, "Close"),
    html("p", {}, html("strong", {}, `${step.number}. ${step.kernel} `), figures.join(" · ")),
    html("p", { class: "quiet" }, [step.module, step.source].filter(Boolean).join(" · ")),
    html("p", { class: "quiet" }, step.operations.length ? "Fuses " : "", step.operations.flatMap((each) => [chipOf(each), " "])),
    html("p", { class: "quiet" },
      links("Reads from", step.after.map((number) => stepByNumber.get(number)).filter(Boolean)),
      links(" Read by", steps.filter((other) => other.after.includes(step.number)))));
}
