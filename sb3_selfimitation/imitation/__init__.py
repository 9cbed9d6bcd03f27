"""From recorded steps to advantages: best episodes, discriminator, redistribution and novelty."""
