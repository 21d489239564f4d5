# The report is tested in headless Chromium. Where that cannot be installed, its test is skipped and says so.
.PHONY: browser

test-python: browser

browser:
	@if ! command -v chromium >/dev/null && ! command -v chromium-browser >/dev/null \
		&& command -v apt-get >/dev/null && [ "$$(id -u)" = 0 ]; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium; \
	fi
