"""Markdown output. Standard library only, so that a script in any venv can use it."""


def row(*cells: object) -> None:
    print("| " + " | ".join(" ".join(str(cell).split()).replace("|", r"\|") for cell in cells) + " |", flush=True)


def header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
