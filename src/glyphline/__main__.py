from glyphline.stages.cli import main

main()
