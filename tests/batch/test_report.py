"""The report as Chromium shows it."""

import html
import json
import re
import shutil
import subprocess

import pytest

from bpnp_cuda.batch import deblur_files

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NAME = "<img src=x onerror=alert(1)> &amp; \"é'"
# The report runs no script but its own, so the probe looks at it from a page around it.
PROBE = """<iframe src="out/bpnp-report.html" width="1200" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, slider = page.querySelector('input'), before = page.querySelector('.before');
  const clips = [20, 80].map(value => {
    slider.value = value;
    slider.dispatchEvent(new Event('input', {bubbles: true}));
    return getComputedStyle(before).clipPath;
  });
  const images = [...page.images].map(image => [image.naturalWidth, image.src]);
  document.querySelector('pre').textContent = JSON.stringify({clips, images, text: page.body.innerText});
}</script>"""


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium; `make browser` installs it")
def test_the_slider_moves_and_names_stay_text(folder, out, tmp_path):
    (folder / "a.png").rename(folder / f"{NAME}.png")
    deblur_files(folder, "gaussian:1", out, noise=1.75)
    (folder / f"{NAME}.tif").touch()
    deblur_files(folder, "gaussian:1", out, noise=1.75)  # the report covers earlier runs too
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "--headless --no-sandbox --disable-gpu --allow-file-access-from-files --dump-dom"
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    command = [
        CHROMIUM,
        *flags.split(),
        *offline,
        f"--user-data-dir={tmp_path}/profile",
        f"file://{tmp_path}/probe.html",
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))
    assert "80%" in seen["clips"][0] and "20%" in seen["clips"][1]
    widths, sources = zip(*seen["images"], strict=True)
    assert widths == (24,) * 8 and len(set(sources)) == 8 and all(source.startswith("data:") for source in sources)
    for words in (f"{NAME}.png", f"{NAME}.tif", "the file is empty", "noise 1.75", "4 finished files"):
        assert words in seen["text"]
