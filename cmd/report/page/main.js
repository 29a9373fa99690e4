function drawHeader() {
  document.title = find("#title").textContent = report.files.join(", ");
  const machine = report.threads === null ? report.target : `${report.target}, ${counted(report.threads, "thread")}`;
  const inputs = report.inputs.length > 6 ? [...report.inputs.slice(0, 5), `${report.inputs.length - 5} more inputs`] : report.inputs;
  find("#setting").textContent = [`${report.entry} on ${machine}`, ...inputs].join(" · ");
  const figures = {
    "median call": timeText(report.latency.p50),
    "99th percentile": timeText(report.latency.p99),
    "in steps": timeText(whole.nanoseconds),
    "steps": digits(steps.length),
    "kernels": digits(kernels.length),
  };
  replace(find("#figures"), Object.entries(figures).map(([name, text]) => html("div", {}, html("dt", {}, name), html("dd", {}, text))));
}

drawHeader();
openModule([], true);
drawTable();
drawRoofline();
drawWorkspace();
selection.listeners.push(showInGraph, drawDetails);
find("#filter").addEventListener("input", () => drawTable());
find("#more").addEventListener("click", () => drawTable(table.grouping, 2 * table.rows));
document.addEventListener("keydown", (event) => event.key === "Escape" && select(null));
