"""The embedded cluster, on which `gpudra simulate` and scenarios run real agents on simulated GPUs."""
