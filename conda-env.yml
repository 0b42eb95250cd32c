# From the root of the repository:
#   conda env create -f conda-env.yml && conda activate rnnstudy
name: rnnstudy
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .
