connections:
  - name: catalog
    kind: sql
    url: sqlite:///courses.sqlite3

tools:
  - name: get_course
    description: Look up one course by its id. If you do not know the id, use search_courses.
    kind: sql
    tags: [example]
    spec:
      connection: catalog
      query: SELECT id, title, level, weeks, summary FROM courses WHERE id = :id
      rows: one
    parameters:
      type: object
      properties:
        id:
          type: string
          description: The course's id.
          pattern: ^[A-Za-z]{2,4}-[0-9]{3}$
          examples: [PY-101]
      required: [id]
      additionalProperties: false
    tests:
      - arguments: {id: PY-101}
      - {arguments: {id: PY-999}, error: not_found}

  - name: search_courses
    description: Find courses whose title or summary holds some text.
    kind: sql
    tags: [example]
    spec:
      connection: catalog
      query: |
        SELECT id, title, level, weeks FROM courses
        WHERE instr(lower(title || ' ' || summary), lower(:query)) AND (:level IS NULL OR level = :level)
        ORDER BY id
      max_rows: 20
    parameters:
      type: object
      properties:
        query: {type: string, description: "A word or phrase, such as python."}
        level: {type: string, enum: [beginner, intermediate, advanced]}
      required: [query]
      additionalProperties: false
    tests:
      - arguments: {query: python, level: advanced}
        result:
          rows: [{id: PY-301, title: Concurrent Python, level: advanced, weeks: 5}]
          truncated: false
