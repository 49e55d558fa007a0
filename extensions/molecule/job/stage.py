"""Publishes what converge.yml needs, and writes the variables that only the lab knows."""

import json
import shutil

from lab import Lab

if __name__ == "__main__":
    lab = Lab.attach()
    lab.push("web:1")
    lab.downloads.put_file("words.txt", b"alpha\nbeta\ngamma\n")
    shutil.rmtree(lab.folder / "results", ignore_errors=True)
    variables = {
        "words_url": f"{lab.downloads.web}/files/words.txt",
        "gpufleet_helper_images": lab.downloads.helper_images(),
        "gpufleet_output_dir": str(lab.folder / "results"),
    }
    (lab.folder / "job.json").write_text(json.dumps(variables))
