"""Keeps Deep Agents from sending a model a file as something that it is not.

Its `read_file` tool types a file by its name, and a provider that gets a JPEG or an error page as
a PNG rejects the whole conversation. The daemon types a file by its content.
"""

from pathlib import PurePosixPath

from deepmount._results import Page

# The names that the tool sends as media, and those among them whose type providers check.
_CHECKED = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".pdf": "application/pdf",
}
SUFFIXES = {
    *_CHECKED,
    *(".heic", ".heif", ".ppt", ".pptx", ".wav", ".mp3", ".aiff", ".aac", ".ogg", ".flac"),
    *(".mp4", ".mpeg", ".mpg", ".mov", ".avi", ".flv", ".webm", ".wmv", ".3gpp"),
}

_EXCERPT = 2000


def for_model(path: str, page: Page) -> Page:
    """Returns the page, or an error if the file's name and content disagree."""
    suffix = PurePosixPath(path).suffix.lower()
    if suffix not in SUFFIXES or not page.file_data or not page.file_data["content"]:
        return page
    if page.file_data["encoding"] != "base64":
        excerpt = page.file_data["content"][:_EXCERPT]
        return Page(error=f"{path} is not a {suffix} file but text, which begins:\n{excerpt}")
    if suffix in _CHECKED and page.mime_type != _CHECKED[suffix]:
        return Page(
            error=f"{path} is not a {suffix} file but {page.mime_type}; "
            "it can be shown only under a name with the right extension"
        )
    return page
