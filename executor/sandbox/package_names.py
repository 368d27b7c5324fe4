"""Which package to install for a module, since the two names often differ."""

_SAME_NAME = """
    altair arrow duckdb html5lib jinja2 jsonschema lxml markdown matplotlib networkx nltk numpy openpyxl pandas
    pdfplumber pint plotly polars pyarrow pydantic pypdf pytz qrcode rapidfuzz regex reportlab scipy seaborn
    shapely statsmodels sympy tabulate xlrd xlsxwriter
"""
_OTHER_NAME = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "email_validator": "email-validator",
    "fitz": "pymupdf",
    "fpdf": "fpdf2",
    "jwt": "pyjwt",
    "mpl_toolkits": "matplotlib",
    "odf": "odfpy",
    "pdfminer": "pdfminer.six",
    "PIL": "pillow",
    "pptx": "python-pptx",
    "pylab": "matplotlib",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "slugify": "python-slugify",
    "yaml": "pyyaml",
}


def package_for(module: str) -> str:
    """Return words for a message. They never guess a name, because anyone may have published under it."""
    top = module.partition(".")[0]
    if top in _OTHER_NAME or top in _SAME_NAME.split():
        return f"the package {_OTHER_NAME.get(top, top)}"
    return f"the package that provides {top}"
