"""What a reader sees on the page."""


def grid(page):
    return table(page, "#grid")


def table(page, section):
    return page.locator(f"{section} tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")
