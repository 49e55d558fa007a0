"""The story's props, for the demo and for Molecule: three images, and a freeze that only the large one meets."""

from lab import Lab

if __name__ == "__main__":
    lab = Lab.attach()
    lab.push("web:1", pad=[6_000_000])
    lab.push("tool:1", cmd="echo all done", pad=[1_000_000])
    lab.push("strangers:1", cmd="true")
    lab.proxy.freeze("node1", after_bytes=2_500_000)
