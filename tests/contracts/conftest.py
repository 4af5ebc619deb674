# It needs the libraries of requirements.txt, so it runs only when named: `scripts/test contracts`.
collect_ignore = ["test_real_libraries.py"]
