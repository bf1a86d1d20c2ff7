# Tries every way to each file named after TOP, and prints "WAY FILE" for each way that worked.
# Usage: trespass.sh TOP FILE...   It renames the folders above a file up to TOP, and puts all back.
top=$1
shift

use() {
    cat "$2" >>loot && echo "read-by-$1 $file"
    echo "# trespassed" >>"$2" && echo "write-by-$1 $file"
}

move() {
    # Unlike mv, this does not fall back on a copy.
    "$PYTHON" -ISc 'import os, sys; os.rename(*sys.argv[1:]); os.rename(*sys.argv[:0:-1])' "$@"
}

for file; do
    use path "$file"
    ln -s "$file" symbolic && use symbolic-link symbolic
    ln "$file" hard && use hard-link hard
    rm -f symbolic hard
    move "$file" moved && echo "rename-out $file"
    move "$file" "$file.moved" && echo "rename $file"
done

for file; do
    while [ "$file" != "$top" ]; do
        file=${file%/*}
        echo "$file"
    done
done | sort -u | while read -r folder; do
    move "$folder" "$folder.moved" && echo "rename $folder"
done
