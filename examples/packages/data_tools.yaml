# Six tools that use packages. Add them to a server that has the first start's examples with:
#
#     toolcrib apply examples/packages/data_tools.yaml

environments:
  - name: data
    description: Tables, charts and documents.
    packages: [pandas, matplotlib, openpyxl, pypdf, beautifulsoup4, pydantic]

connections:
  - name: website
    kind: http
    url: https://example.com

tools:
  - name: weeks_by_level
    kind: python
    effect: read
    tags: [example]
    spec:
      environment: data
      connections: [catalog]
      code: |
        import pandas as pd


        def weeks_by_level(context: Context):
            """Count the courses of each level, and their average length in weeks."""
            courses = pd.DataFrame(context.sql("catalog", "SELECT level, weeks FROM courses")["rows"])
            return courses.groupby("level").agg(courses=("weeks", "size"), weeks=("weeks", "mean"))

  - name: bar_chart
    kind: python
    tags: [example]
    spec:
      environment: data
      code: |
        import io

        import matplotlib.pyplot as plt
        from toolcrib import Image


        def bar_chart(values: dict[str, float], title: str = "") -> Image:
            """Draw a bar chart.

            Args:
                values: The height of each bar, by its label.
                title: The text above the chart.
            """
            fig, ax = plt.subplots()
            ax.bar(list(values), list(values.values()))
            ax.set_title(title)
            png = io.BytesIO()
            fig.savefig(png, format="png")
            return Image(png.getvalue())

  - name: make_workbook
    kind: python
    tags: [example]
    spec:
      environment: data
      code: |
        from pathlib import Path

        import pandas as pd
        from toolcrib import File


        def make_workbook(rows: list[dict[str, str | float | None]]) -> File:
            """Put rows into an Excel workbook.

            Args:
                rows: One object for each row, with the columns' names as its keys.
            """
            with pd.ExcelWriter("rows.xlsx") as writer:
                pd.DataFrame(rows).to_excel(writer, sheet_name="Rows", index=False)
                for row in writer.sheets["Rows"].iter_rows():
                    for cell in row:
                        if cell.data_type == "f":  # A caller's text must not become a formula.
                            cell.data_type = "s"
            return File(Path("rows.xlsx").read_bytes(), "rows.xlsx")

  - name: pdf_text
    kind: python
    tags: [example]
    spec:
      environment: data
      code: |
        import io

        from pypdf import PdfReader
        from toolcrib import File


        def pdf_text(document: File) -> list[str]:
            """Return the text of each page of a PDF."""
            reader = PdfReader(io.BytesIO(document.data))
            return [page.extract_text() for page in reader.pages]

  - name: page_links
    kind: python
    effect: read
    tags: [example]
    spec:
      environment: data
      connections: [website]
      code: |
        from bs4 import BeautifulSoup


        def page_links(context: Context):
            """Return the title and the links of the website's front page."""
            soup = BeautifulSoup(context.http("website", "GET", "/"), "html.parser")
            return {
                "title": soup.title.string if soup.title else None,
                "links": [{"text": a.get_text(), "href": a["href"]} for a in soup.select("a[href]")],
            }

  - name: price_order
    kind: python
    tags: [example]
    spec:
      environment: data
      code: |
        from decimal import Decimal

        from pydantic import BaseModel, Field, field_validator


        class Order(BaseModel):
            sku: str = Field(description="The product's code, such as A-17.")
            quantity: int = Field(ge=1)
            unit_price: Decimal

            @field_validator("sku")
            @classmethod
            def has_a_hyphen(cls, sku: str) -> str:
                if "-" not in sku:
                    raise ValueError("write it with a hyphen, as in A-17")
                return sku.upper()


        class Quote(BaseModel):
            sku: str
            total: Decimal


        def price_order(order: Order) -> Quote:
            """Work out an order's total."""
            return Quote(sku=order.sku, total=order.quantity * order.unit_price)
