from glyphline.commands.main import main

main()
