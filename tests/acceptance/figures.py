"""The benchmark's rows, as lines of a log and as the tables of docs/performance.md."""

from dataclasses import dataclass

TITLES = {
    "aoti": "AOTInductor",
    "aoti-tuned": "AOTInductor, tuned",
    "cudagraphs": "CUDA graphs",
    "graphed": "eager, graphed",
    "cudnn": "eager, graphed, cuDNN",
    "ort": "ONNX Runtime",
    "openvino": "OpenVINO",
}


@dataclass
class Row:
    case: str
    shape: list[int]  # Of the first argument.
    microseconds: dict[str, float]  # By engine.
    speedup: float

    def __str__(self) -> str:
        figures = "  ".join(f"{engine} {time:.1f}" for engine, time in self.microseconds.items())
        return f"{self.case} {self.shape}  {figures}  speedup {self.speedup:.2f}"


def figure_of(time: float | None) -> str:
    return "–" if time is None else f"{time:.1f}" if time < 99.95 else f"{time:,.0f}"


def markdown(rows: list[Row], engines: list[str]) -> str:
    line = lambda *cells: f"| {' | '.join(cells)} |"
    lines = [line("Case", "Input", *(TITLES.get(engine, engine) for engine in engines), "Speedup")]
    lines.append("|---|---|" + "--:|" * (len(engines) + 1))
    for row in rows:
        figures = (figure_of(row.microseconds.get(engine)) for engine in engines)
        lines.append(line(row.case.partition(".")[2], " × ".join(map(str, row.shape)), *figures, f"{row.speedup:.2f}"))
    return "\n".join(lines)
