# Copyright: the gpufleet.core contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  auth:
    description:
      - Credentials for a registry. Without them, what C(docker login) stored for the remote user is used.
    type: dict
    suboptions:
      username:
        description: The account.
        type: str
        required: true
      password:
        description: Its password or token.
        type: str
        required: true
      registry:
        description: The one registry that may see them. By default each image's own, and never a mirror.
        type: str
  pull_stall_timeout:
    description:
      - How long a pull may make no progress. Five times as long is allowed while it unpacks, or waits behind another
        client's pull.
    type: raw
    default: 3m
  pull_timeout:
    description:
      - How long one image may take in all, however steadily it moves.
    type: raw
    default: 30m
  attempts:
    description:
      - How often to try after a stall or a network error. Each attempt tries the mirrors, then the image's registry.
    type: int
    default: 3
"""

    MIRRORS = r"""
options:
  mirrors:
    description:
      - Registries to try, in order, before an image's own, as C(host[:port][/prefix]).
      - An image from a mirror is tagged with the name that was asked for.
    type: list
    elements: str
    default: []
"""
