# Generated from helm/paceline by `make generate`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: paceline
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingjobs.paceline.dev
spec:
  group: paceline.dev
  scope: Namespaced
  names:
    kind: TrainingJob
    listKind: TrainingJobList
    plural: trainingjobs
    singular: trainingjob
    shortNames:
    - tj
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.workers.replicas
        statusReplicasPath: .status.workers
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.state
      priority: 0
    - name: Step
      type: integer
      jsonPath: .status.step
      priority: 0
    - name: Workers
      type: integer
      jsonPath: .status.workers
      priority: 0
    - name: Restarts
      type: integer
      jsonPath: .status.restarts
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Loss
      type: number
      jsonPath: .status.loss
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: One training run, from its initial weights to its final model.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            description: The version of this schema.
            type: string
          kind:
            description: The type of the resource.
            type: string
          metadata:
            type: object
            properties:
              name:
                description: Names the output directory, and on Kubernetes the job's objects,
                  whose suffixes need room.
                type: string
                minLength: 1
                maxLength: 48
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
          spec:
            description: What to train, and on which processes.
            type: object
            properties:
              seed:
                description: Decides the initial weights, the order of the samples and every
                  other random number.
                type: integer
                format: int64
                minimum: 0
                default: 0
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: seed cannot be changed once the job is created; delete the job and
                    create it again
                  reason: FieldValueForbidden
              epochs:
                description: The job's length in passes over the data. Give this or `steps`.
                type: integer
                format: int64
                minimum: 1
                maximum: 1000000
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: epochs cannot be changed once the job is created; delete the job
                    and create it again
                  reason: FieldValueForbidden
              steps:
                description: The job's length in steps. Give this or `epochs`.
                type: integer
                format: int64
                minimum: 1
                maximum: 1000000000000
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: steps cannot be changed once the job is created; delete the job and
                    create it again
                  reason: FieldValueForbidden
              batchSize:
                description: The samples of a whole step, over all workers. In `async` and `easgd`
                  a step is one trainer's, and in `diloco` this is for each local step of a
                  round.
                type: integer
                format: int32
                minimum: 1
                maximum: 1048576
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: batchSize cannot be changed once the job is created; delete the job
                    and create it again
                  reason: FieldValueForbidden
              microBatches:
                description: 'The pieces that a step''s batch is cut into, for the job''s life.
                  Left out: one for each trainer of the job''s first spec, but at most `batchSize`.
                  Unused by `async` and `easgd`.'
                type: integer
                format: int32
                minimum: 1
                maximum: 4096
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: microBatches cannot be changed once the job is created; delete the
                    job and create it again
                  reason: FieldValueForbidden
              mode:
                description: 'How the trainers'' work is combined.

                  - `sync`: One update a step, from the mean gradient of all its micro-batches.

                  - `async`: Servers apply each trainer''s push as it comes.

                  - `easgd`: Elastic averaging: trainers step their own weights, which are tied
                  to a centre.

                  - `diloco`: Rounds of local steps, each followed by one outer step on the
                  mean change.'
                type: string
                enum:
                - sync
                - async
                - easgd
                - diloco
                default: sync
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: mode cannot be changed once the job is created; delete the job and
                    create it again
                  reason: FieldValueForbidden
              strategy:
                description: 'Where a sync job''s parameters live.

                  - `auto`: Decided when the job first starts, and recorded: `allreduce` without
                  servers, `hybrid` with servers and tables, and otherwise `ps`.

                  - `ps`: All parameters on servers.

                  - `allreduce`: All parameters on workers.

                  - `hybrid`: Dense parameters on workers, embeddings on servers.'
                type: string
                enum:
                - auto
                - ps
                - allreduce
                - hybrid
                default: auto
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: strategy cannot be changed once the job is created; delete the job
                    and create it again
                  reason: FieldValueForbidden
              transport:
                description: 'How tensors travel between processes.

                  - `auto`: Shared memory within a host, framed TCP between hosts.

                  - `tcp`: Framed TCP everywhere.

                  - `grpc`: gRPC streams, for service meshes.'
                type: string
                enum:
                - auto
                - tcp
                - grpc
                default: auto
              workers:
                description: The processes that compute gradients.
                type: object
                properties:
                  replicas:
                    description: How many workers there are.
                    type: integer
                    format: int32
                    minimum: 1
                    maximum: 4096
                    default: 2
                  trainers:
                    description: 'The trainers of each worker. Left out: one for each GPU of
                      the template''s limit, or else 1.'
                    type: integer
                    format: int32
                    minimum: 1
                    maximum: 64
                  threads:
                    description: The threads of each trainer. Their number can change how a
                      gradient is rounded.
                    type: integer
                    format: int32
                    minimum: 1
                    maximum: 1024
                    default: 1
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: threads cannot be changed once the job is created; delete the
                        job and create it again
                      reason: FieldValueForbidden
                  command:
                    description: A program of your own to run as the trainer, and its arguments.
                      It brings the model, the data, the optimizer, the batch size and the job's
                      length.
                    type: array
                    maxItems: 4096
                    items:
                      type: string
                      pattern: ^[^\x00]*$
                    x-kubernetes-validations:
                    - rule: size(self) == 0 || self[0] != ""
                      message: must start with a program's name
                    - rule: self == oldSelf
                      message: command cannot be changed once the job is created; delete the
                        job and create it again
                      reason: FieldValueForbidden
                  template:
                    description: On Kubernetes, the workers' pod template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  memoryBudget:
                    description: 'The memory that each worker may use, such as 16Gi. Left out:
                      its container''s limit, or else its machine''s memory.'
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                    minLength: 1
                    maxLength: 16
                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([kMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self >= 1000000 : !quantity(self).isLessThan(quantity("1M"))'
                      message: must be a size of at least 1M, such as 512Mi, 1.5Gi or 20G
                  upload:
                    description: On Kubernetes, the folder that every worker unpacks and runs
                      in. `paceline submit --dir` sets it.
                    type: object
                    required:
                    - sha256
                    - bytes
                    properties:
                      sha256:
                        description: The SHA-256 of the folder's archive, in hexadecimal.
                        type: string
                        minLength: 1
                        maxLength: 64
                        pattern: ^[^\x00]*$
                        x-kubernetes-validations:
                        - rule: size(bytes(self)) <= 64
                          message: must be at most 64 bytes long
                      bytes:
                        description: The size of the archive.
                        type: integer
                        format: int64
                        minimum: 1
                        maximum: 1000000000000
                  requirements:
                    description: On Kubernetes, the path of a pip requirements file in the upload.
                      Every worker installs it at its start, and all get the same versions.
                    type: string
                    minLength: 1
                    maxLength: 4095
                    pattern: ^[^\x00]*$
                    x-kubernetes-validations:
                    - rule: size(bytes(self)) <= 4095
                      message: must be at most 4095 bytes long
                    - rule: self == oldSelf
                      message: requirements cannot be changed once the job is created; delete
                        the job and create it again
                      reason: FieldValueForbidden
                default: {}
                x-kubernetes-validations:
                - rule: '!(has(self.upload) && (!has(self.command) || size(self.command) ==
                    0))'
                  message: needs workers.command, which is run in it
                  fieldPath: .upload
                  reason: FieldValueForbidden
                - rule: '!(has(self.requirements) && !has(self.upload))'
                  message: needs workers.upload, which holds that file
                  fieldPath: .requirements
                  reason: FieldValueForbidden
                - rule: has(self.command) == has(oldSelf.command)
                  message: command cannot be added or removed once the job is created; delete
                    the job and create it again
                  fieldPath: .command
                  reason: FieldValueForbidden
                - rule: has(self.upload) == has(oldSelf.upload)
                  message: upload cannot be added or removed once the job is created; delete
                    the job and create it again
                  fieldPath: .upload
                  reason: FieldValueForbidden
                - rule: has(self.requirements) == has(oldSelf.requirements)
                  message: requirements cannot be added or removed once the job is created;
                    delete the job and create it again
                  fieldPath: .requirements
                  reason: FieldValueForbidden
              parameterServers:
                description: 'The processes that hold the weights. Left out: one, if the mode
                  or strategy needs any.'
                type: object
                properties:
                  replicas:
                    description: 'How many servers share the weights. `strategy: allreduce`
                      starts none.'
                    type: integer
                    format: int32
                    minimum: 0
                    maximum: 256
                    default: 1
                  template:
                    description: On Kubernetes, the servers' pod template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  partitions:
                    description: 'Over how many servers each table is split, or all of them
                      if there are fewer. Left out: chosen for each table from its size and
                      measured costs.'
                    type: integer
                    format: int32
                    minimum: 1
                    maximum: 65536
                  memoryBudget:
                    description: 'The memory that each server may use, such as 16Gi. Left out:
                      its container''s limit, or else its machine''s memory.'
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                    minLength: 1
                    maxLength: 16
                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([kMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self >= 1000000 : !quantity(self).isLessThan(quantity("1M"))'
                      message: must be a size of at least 1M, such as 512Mi, 1.5Gi or 20G
              model:
                description: A built-in model, unless `workers.command` is given. Give exactly
                  one of mlp, synthetic and recommender. A choice needs a value, so write {}
                  for all defaults.
                type: object
                properties:
                  mlp:
                    description: A classifier of linear layers with ReLU between them.
                    type: object
                    properties:
                      hidden:
                        description: 'The widths of the hidden layers. Left out: a linear model.'
                        type: array
                        maxItems: 1024
                        items:
                          type: integer
                          format: int32
                          minimum: 1
                          maximum: 1048576
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: hidden cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                    nullable: true
                    x-kubernetes-validations:
                    - rule: has(self.hidden) == has(oldSelf.hidden)
                      message: hidden cannot be added or removed once the job is created; delete
                        the job and create it again
                      fieldPath: .hidden
                      reason: FieldValueForbidden
                  synthetic:
                    description: Tensors of given shapes with made-up gradients, for benchmarks.
                    type: object
                    properties:
                      tensors:
                        description: The model's dense parameters. Required without `tables`.
                        type: array
                        maxItems: 65536
                        items:
                          type: object
                          properties:
                            shape:
                              description: 'The size of each dimension. Left out: a scalar.'
                              type: array
                              maxItems: 16
                              items:
                                type: integer
                                format: int64
                                minimum: 1
                                maximum: 274877906944
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: tensors cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      gradient:
                        description: 'How their gradients are made up.

                          - `quadratic`: The weights minus a target drawn for (seed, step, micro-batch):
                          a stale weight shows.

                          - `fixed`: Drawn once for (seed, micro-batch) and left in place: a
                          step costs the trainer nothing.'
                        type: string
                        enum:
                        - quadratic
                        - fixed
                        default: quadratic
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: gradient cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      computeMilliseconds:
                        description: A timed wait that stands in for the computation of one
                          micro-batch.
                        type: number
                        format: double
                        minimum: 0
                        maximum: 3600000
                        default: 0.0
                      slowTrainers:
                        description: Trainers, by job-wide index, that wait `slowdown` times
                          as long.
                        type: array
                        maxItems: 4096
                        items:
                          type: integer
                          format: int32
                          minimum: 0
                          maximum: 2147483647
                      slowdown:
                        description: How many times as long the slow trainers wait.
                        type: number
                        format: double
                        minimum: 1
                        maximum: 1000000
                        default: 10.0
                      tables:
                        description: Tables, whose gradient is each row that was read minus
                          a target.
                        type: array
                        maxItems: 256
                        items:
                          type: object
                          required:
                          - width
                          - ids
                          properties:
                            rows:
                              description: 'How many different ids there are. Required, except
                                with `distribution: new`.'
                              type: integer
                              format: int64
                              minimum: 1
                              maximum: 274877906944
                            keyed:
                              description: Its ids are any 64-bit integers, and a row is made
                                by its first update.
                              type: boolean
                              default: false
                            width:
                              description: The floats of a row.
                              type: integer
                              format: int32
                              minimum: 1
                              maximum: 4096
                            ids:
                              description: The ids that each micro-batch reads, repeats included.
                              type: integer
                              format: int32
                              minimum: 0
                              maximum: 1048576
                            distribution:
                              description: 'How they are drawn.

                                - `uniform`: Every id is as likely.

                                - `zipf`: The n-th id is about 1/n times as likely as the first.

                                - `new`: No id comes twice, so that a keyed table grows at every
                                step.'
                              type: string
                              enum:
                              - uniform
                              - zipf
                              - new
                              default: uniform
                            admitAfter:
                              description: An id of a keyed table gets its row once it has been
                                in this many steps.
                              type: integer
                              format: int32
                              minimum: 1
                              maximum: 1000000
                              default: 1
                            evictAfter:
                              description: 'An id of a keyed table is forgotten after this many
                                steps without it. Left out: never.'
                              type: integer
                              format: int64
                              minimum: 1
                              maximum: 1000000000000
                          x-kubernetes-validations:
                          - rule: '!(has(self.rows) && self.distribution == "new")'
                            message: 'cannot be given with distribution: new, whose ids never
                              end'
                            fieldPath: .rows
                            reason: FieldValueForbidden
                          - rule: has(self.rows) || !(!(self.distribution == "new"))
                            message: 'is required without distribution: new'
                            fieldPath: .rows
                            reason: FieldValueRequired
                          - rule: '!(has(self.distribution) && self.distribution == "new" &&
                              !self.keyed)'
                            message: 'new needs keyed: true'
                            fieldPath: .distribution
                            reason: FieldValueForbidden
                          - rule: '!(has(self.admitAfter) && self.admitAfter > 1 && !self.keyed)'
                            message: 'needs keyed: true'
                            fieldPath: .admitAfter
                            reason: FieldValueForbidden
                          - rule: '!(has(self.evictAfter) && !self.keyed)'
                            message: 'needs keyed: true'
                            fieldPath: .evictAfter
                            reason: FieldValueForbidden
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: tables cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                    nullable: true
                    x-kubernetes-validations:
                    - rule: '(has(self.tensors) ? size(self.tensors) : 0) + (has(self.tables)
                        ? size(self.tables) : 0) > 0'
                      message: must not be empty without tables
                      fieldPath: .tensors
                    - rule: '(has(self.tensors) ? size(self.tensors) : 0) + (has(self.tables)
                        ? size(self.tables) : 0) <= 65536'
                      message: a model may have at most 65536 tensors and tables
                      fieldPath: .tables
                    - rule: has(self.tensors) == has(oldSelf.tensors)
                      message: tensors cannot be added or removed once the job is created; delete
                        the job and create it again
                      fieldPath: .tensors
                      reason: FieldValueForbidden
                    - rule: has(self.tables) == has(oldSelf.tables)
                      message: tables cannot be added or removed once the job is created; delete
                        the job and create it again
                      fieldPath: .tables
                      reason: FieldValueForbidden
                  recommender:
                    description: Embeddings of categorical columns and an MLP, which predict
                      a number. Columns are named as in the header of `data.csv`, in any letter
                      case.
                    type: object
                    required:
                    - embeddings
                    - target
                    properties:
                      embeddings:
                        description: A table for each categorical column.
                        type: array
                        minItems: 1
                        maxItems: 256
                        items:
                          type: object
                          required:
                          - column
                          properties:
                            column:
                              description: A column of integer ids or of text.
                              type: string
                              minLength: 1
                              maxLength: 255
                              pattern: ^[^\x00]*$
                              x-kubernetes-validations:
                              - rule: size(bytes(self)) <= 255
                                message: must be at most 255 bytes long
                            width:
                              description: The floats of a row.
                              type: integer
                              format: int32
                              minimum: 1
                              maximum: 4096
                              default: 16
                            deviation:
                              description: The standard deviation of a row's first values.
                              type: number
                              format: double
                              minimum: 0
                              maximum: 1000000
                              default: 0.01
                            admitAfter:
                              description: An id gets its row once it has been in this many
                                steps.
                              type: integer
                              format: int32
                              minimum: 1
                              maximum: 1000000
                              default: 1
                            evictAfter:
                              description: 'An id is forgotten after this many steps without
                                it. Left out: never.'
                              type: integer
                              format: int64
                              minimum: 1
                              maximum: 1000000000000
                            text:
                              description: Every cell is text, numbers too. Otherwise text is
                                refused among mostly whole numbers.
                              type: boolean
                              default: false
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: embeddings cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      numeric:
                        description: Columns of numbers, which are standardized and follow the
                          embeddings.
                        type: array
                        maxItems: 1024
                        items:
                          type: string
                          minLength: 1
                          maxLength: 255
                          pattern: ^[^\x00]*$
                          x-kubernetes-validations:
                          - rule: size(bytes(self)) <= 255
                            message: must be at most 255 bytes long
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: numeric cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      hidden:
                        description: 'The widths of the hidden layers. Left out: a linear model.'
                        type: array
                        maxItems: 1024
                        items:
                          type: integer
                          format: int32
                          minimum: 1
                          maximum: 1048576
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: hidden cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      target:
                        description: The column of numbers to predict.
                        type: string
                        minLength: 1
                        maxLength: 255
                        pattern: ^[^\x00]*$
                        x-kubernetes-validations:
                        - rule: size(bytes(self)) <= 255
                          message: must be at most 255 bytes long
                        - rule: self == oldSelf
                          message: target cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                    nullable: true
                    x-kubernetes-validations:
                    - rule: has(self.numeric) == has(oldSelf.numeric)
                      message: numeric cannot be added or removed once the job is created; delete
                        the job and create it again
                      fieldPath: .numeric
                      reason: FieldValueForbidden
                    - rule: has(self.hidden) == has(oldSelf.hidden)
                      message: hidden cannot be added or removed once the job is created; delete
                        the job and create it again
                      fieldPath: .hidden
                      reason: FieldValueForbidden
                x-kubernetes-validations:
                - rule: '(has(self.mlp) ? 1 : 0) + (has(self.synthetic) ? 1 : 0) + (has(self.recommender)
                    ? 1 : 0) == 1'
                  message: needs exactly one of mlp, synthetic and recommender; a choice needs
                    a value, so write {} for all defaults
                - rule: 'size(dyn(self)) == (has(self.mlp) ? 1 : 0) + (has(self.synthetic) ?
                    1 : 0) + (has(self.recommender) ? 1 : 0)'
                  message: has mlp or synthetic or recommender with no value; write {} for all
                    defaults
                - rule: has(self.mlp) == has(oldSelf.mlp)
                  message: mlp cannot be added or removed once the job is created; delete the
                    job and create it again
                  fieldPath: .mlp
                  reason: FieldValueForbidden
                - rule: has(self.synthetic) == has(oldSelf.synthetic)
                  message: synthetic cannot be added or removed once the job is created; delete
                    the job and create it again
                  fieldPath: .synthetic
                  reason: FieldValueForbidden
                - rule: has(self.recommender) == has(oldSelf.recommender)
                  message: recommender cannot be added or removed once the job is created; delete
                    the job and create it again
                  fieldPath: .recommender
                  reason: FieldValueForbidden
              data:
                description: The samples of a built-in model. Give exactly one of idx and csv.
                  A choice needs a value, so write {} for all defaults.
                type: object
                properties:
                  idx:
                    description: Images and labels in MNIST's file format.
                    type: object
                    required:
                    - directory
                    properties:
                      directory:
                        description: Holds the training and test files under MNIST's names,
                          gzipped or not.
                        type: string
                        minLength: 1
                        maxLength: 4095
                        pattern: ^[^\x00]*$
                        x-kubernetes-validations:
                        - rule: size(bytes(self)) <= 4095
                          message: must be at most 4095 bytes long
                        - rule: self == oldSelf
                          message: directory cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                    nullable: true
                  csv:
                    description: Rows of text under a header, for `model.recommender`. Cells
                      are separated by commas, tabs, semicolons or pipes. A file may be gzipped.
                    type: object
                    required:
                    - train
                    properties:
                      train:
                        description: The path of the samples to train on.
                        type: string
                        minLength: 1
                        maxLength: 4095
                        pattern: ^[^\x00]*$
                        x-kubernetes-validations:
                        - rule: size(bytes(self)) <= 4095
                          message: must be at most 4095 bytes long
                        - rule: self == oldSelf
                          message: train cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      test:
                        description: 'The path of the samples to score the final model on. Left
                          out: it is not scored.'
                        type: string
                        minLength: 1
                        maxLength: 4095
                        pattern: ^[^\x00]*$
                        x-kubernetes-validations:
                        - rule: size(bytes(self)) <= 4095
                          message: must be at most 4095 bytes long
                        - rule: self == oldSelf
                          message: test cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      decimalComma:
                        description: Numbers are written as 3,5 in place of 3.5.
                        type: boolean
                        default: false
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: decimalComma cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      readerVersion:
                        description: 'The version of the rules by which the files become samples
                          and ids. Left out: the newest when the job first starts, which it
                          then keeps.'
                        type: integer
                        format: int32
                        minimum: 1
                        maximum: 2
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: readerVersion cannot be changed once the job is created;
                            delete the job and create it again
                          reason: FieldValueForbidden
                    nullable: true
                    x-kubernetes-validations:
                    - rule: has(self.test) == has(oldSelf.test)
                      message: test cannot be added or removed once the job is created; delete
                        the job and create it again
                      fieldPath: .test
                      reason: FieldValueForbidden
                    - rule: has(self.readerVersion) == has(oldSelf.readerVersion)
                      message: readerVersion cannot be added or removed once the job is created;
                        delete the job and create it again
                      fieldPath: .readerVersion
                      reason: FieldValueForbidden
                x-kubernetes-validations:
                - rule: '(has(self.idx) ? 1 : 0) + (has(self.csv) ? 1 : 0) == 1'
                  message: needs exactly one of idx and csv; a choice needs a value, so write
                    {} for all defaults
                - rule: 'size(dyn(self)) == (has(self.idx) ? 1 : 0) + (has(self.csv) ? 1 : 0)'
                  message: has idx or csv with no value; write {} for all defaults
                - rule: has(self.idx) == has(oldSelf.idx)
                  message: idx cannot be added or removed once the job is created; delete the
                    job and create it again
                  fieldPath: .idx
                  reason: FieldValueForbidden
                - rule: has(self.csv) == has(oldSelf.csv)
                  message: csv cannot be added or removed once the job is created; delete the
                    job and create it again
                  fieldPath: .csv
                  reason: FieldValueForbidden
              optimizer:
                description: The optimizer of a built-in model. The algorithms have the formulas
                  and defaults of their namesakes in torch.optim. Give exactly one of sgd, adam,
                  adamw, adagrad and rmsprop. A choice needs a value, so write {} for all defaults.
                type: object
                properties:
                  sgd:
                    description: Stochastic gradient descent.
                    type: object
                    properties:
                      lr:
                        description: The learning rate.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.001
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: lr cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      momentum:
                        description: The share of the last update's direction that is kept.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.0
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: momentum cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      dampening:
                        description: The share of a new gradient that is kept out of the momentum.
                        type: number
                        format: double
                        minimum: 0
                        maximum: 1
                        default: 0.0
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: dampening cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      weightDecay:
                        description: The L2 penalty.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.0
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: weightDecay cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      nesterov:
                        description: Uses Nesterov's momentum, which needs `momentum` and no
                          `dampening`.
                        type: boolean
                        default: false
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: nesterov cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                    nullable: true
                    x-kubernetes-validations:
                    - rule: '!self.nesterov || self.momentum > 0.0'
                      message: needs a momentum above 0
                      fieldPath: .nesterov
                    - rule: '!self.nesterov || self.dampening == 0.0'
                      message: must be 0 with nesterov
                      fieldPath: .dampening
                  adam:
                    description: Adam, with weight decay added to the gradient.
                    type: object
                    properties:
                      lr:
                        description: The learning rate.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.001
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: lr cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      beta1:
                        description: The decay of the gradient's running mean.
                        type: number
                        format: double
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                        default: 0.9
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: beta1 cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      beta2:
                        description: The decay of the squared gradient's running mean.
                        type: number
                        format: double
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                        default: 0.999
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: beta2 cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      eps:
                        description: Added to the denominator.
                        type: number
                        format: double
                        minimum: 0
                        default: 1.0e-08
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: eps cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      weightDecay:
                        description: The L2 penalty.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.0
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: weightDecay cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      amsgrad:
                        description: Divides by the largest second moment so far.
                        type: boolean
                        default: false
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: amsgrad cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                    nullable: true
                  adamw:
                    description: Adam, with weight decay applied to the weights.
                    type: object
                    properties:
                      lr:
                        description: The learning rate.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.001
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: lr cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      beta1:
                        description: The decay of the gradient's running mean.
                        type: number
                        format: double
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                        default: 0.9
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: beta1 cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      beta2:
                        description: The decay of the squared gradient's running mean.
                        type: number
                        format: double
                        minimum: 0
                        maximum: 1
                        exclusiveMaximum: true
                        default: 0.999
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: beta2 cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      eps:
                        description: Added to the denominator.
                        type: number
                        format: double
                        minimum: 0
                        default: 1.0e-08
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: eps cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      weightDecay:
                        description: Each step multiplies the weights by 1 - lr * weightDecay.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.01
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: weightDecay cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      amsgrad:
                        description: Divides by the largest second moment so far.
                        type: boolean
                        default: false
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: amsgrad cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                    nullable: true
                  adagrad:
                    description: Adagrad.
                    type: object
                    properties:
                      lr:
                        description: The learning rate.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.01
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: lr cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      lrDecay:
                        description: Update n divides the rate by 1 + (n - 1) * lrDecay.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.0
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: lrDecay cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      weightDecay:
                        description: The L2 penalty.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.0
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: weightDecay cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      initialAccumulatorValue:
                        description: What the sum of squared gradients starts from.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.0
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: initialAccumulatorValue cannot be changed once the job is
                            created; delete the job and create it again
                          reason: FieldValueForbidden
                      eps:
                        description: Added to the denominator.
                        type: number
                        format: double
                        minimum: 0
                        default: 1.0e-10
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: eps cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                    nullable: true
                  rmsprop:
                    description: RMSprop.
                    type: object
                    properties:
                      lr:
                        description: The learning rate.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.01
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: lr cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      alpha:
                        description: The decay of the squared gradient's running mean.
                        type: number
                        format: double
                        minimum: 0
                        maximum: 1
                        default: 0.99
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: alpha cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      eps:
                        description: Added to the denominator.
                        type: number
                        format: double
                        minimum: 0
                        default: 1.0e-08
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: eps cannot be changed once the job is created; delete the
                            job and create it again
                          reason: FieldValueForbidden
                      weightDecay:
                        description: The L2 penalty.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.0
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: weightDecay cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      momentum:
                        description: The share of the last update's direction that is kept.
                        type: number
                        format: double
                        minimum: 0
                        default: 0.0
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: momentum cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      centered:
                        description: Divides by the gradient's standard deviation in place of
                          its root mean square.
                        type: boolean
                        default: false
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: centered cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                    nullable: true
                  clipGradNorm:
                    description: 'Scales a step''s whole gradient down to this Euclidean norm.
                      Left out: no scaling.'
                    type: number
                    format: double
                    minimum: 0
                    exclusiveMinimum: true
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: clipGradNorm cannot be changed once the job is created; delete
                        the job and create it again
                      reason: FieldValueForbidden
                  clipGradValue:
                    description: 'Limits the magnitude of each element of a step''s gradient.
                      Left out: no limit.'
                    type: number
                    format: double
                    minimum: 0
                    exclusiveMinimum: true
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: clipGradValue cannot be changed once the job is created; delete
                        the job and create it again
                      reason: FieldValueForbidden
                  schedule:
                    description: 'How the learning rate changes from step to step. Left out:
                      it is constant. The rate rises linearly to its full value at step `warmupSteps`;
                      the decay counts from there. Give at most one of step and cosine. A choice
                      needs a value, so write {} for all defaults.'
                    type: object
                    properties:
                      warmupSteps:
                        description: The step at which the rate reaches its full value.
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 1000000000000
                        default: 0
                        x-kubernetes-validations:
                        - rule: self == oldSelf
                          message: warmupSteps cannot be changed once the job is created; delete
                            the job and create it again
                          reason: FieldValueForbidden
                      step:
                        description: Lowers the rate by a factor at fixed intervals.
                        type: object
                        required:
                        - everySteps
                        properties:
                          everySteps:
                            description: The steps between two decays.
                            type: integer
                            format: int64
                            minimum: 1
                            maximum: 1000000000000
                            x-kubernetes-validations:
                            - rule: self == oldSelf
                              message: everySteps cannot be changed once the job is created;
                                delete the job and create it again
                              reason: FieldValueForbidden
                          gamma:
                            description: What each decay multiplies the rate by.
                            type: number
                            format: double
                            minimum: 0
                            exclusiveMinimum: true
                            maximum: 1
                            default: 0.1
                            x-kubernetes-validations:
                            - rule: self == oldSelf
                              message: gamma cannot be changed once the job is created; delete
                                the job and create it again
                              reason: FieldValueForbidden
                        nullable: true
                      cosine:
                        description: Lowers the rate along half a cosine, over the rest of the
                          job.
                        type: object
                        properties:
                          minLr:
                            description: The rate that the curve ends at.
                            type: number
                            format: double
                            minimum: 0
                            default: 0.0
                            x-kubernetes-validations:
                            - rule: self == oldSelf
                              message: minLr cannot be changed once the job is created; delete
                                the job and create it again
                              reason: FieldValueForbidden
                        nullable: true
                    x-kubernetes-validations:
                    - rule: '(has(self.step) ? 1 : 0) + (has(self.cosine) ? 1 : 0) <= 1'
                      message: takes at most one of step and cosine
                    - rule: 'size(dyn(self)) == (has(self.warmupSteps) ? 1 : 0) + (has(self.step)
                        ? 1 : 0) + (has(self.cosine) ? 1 : 0)'
                      message: has step or cosine with no value; write {} for all defaults
                    - rule: has(self.step) == has(oldSelf.step)
                      message: step cannot be added or removed once the job is created; delete
                        the job and create it again
                      fieldPath: .step
                      reason: FieldValueForbidden
                    - rule: has(self.cosine) == has(oldSelf.cosine)
                      message: cosine cannot be added or removed once the job is created; delete
                        the job and create it again
                      fieldPath: .cosine
                      reason: FieldValueForbidden
                  lrScaling:
                    description: 'How the learning rate follows the batch size.

                      - `none`: The rate is used as given.

                      - `sqrt`: The rate is multiplied by the square root of batchSize / baseBatchSize.

                      - `linear`: The rate is multiplied by batchSize / baseBatchSize.'
                    type: string
                    enum:
                    - none
                    - sqrt
                    - linear
                    default: none
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: lrScaling cannot be changed once the job is created; delete the
                        job and create it again
                      reason: FieldValueForbidden
                  baseBatchSize:
                    description: The batch size that `lr` was tuned for, which `lrScaling` needs.
                    type: integer
                    format: int32
                    minimum: 1
                    maximum: 1048576
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: baseBatchSize cannot be changed once the job is created; delete
                        the job and create it again
                      reason: FieldValueForbidden
                x-kubernetes-validations:
                - rule: '(has(self.sgd) ? 1 : 0) + (has(self.adam) ? 1 : 0) + (has(self.adamw)
                    ? 1 : 0) + (has(self.adagrad) ? 1 : 0) + (has(self.rmsprop) ? 1 : 0) ==
                    1'
                  message: needs exactly one of sgd, adam, adamw, adagrad and rmsprop; a choice
                    needs a value, so write {} for all defaults
                - rule: 'size(dyn(self)) == (has(self.sgd) ? 1 : 0) + (has(self.adam) ? 1 :
                    0) + (has(self.adamw) ? 1 : 0) + (has(self.adagrad) ? 1 : 0) + (has(self.rmsprop)
                    ? 1 : 0) + (has(self.clipGradNorm) ? 1 : 0) + (has(self.clipGradValue) ?
                    1 : 0) + (has(self.schedule) ? 1 : 0) + (has(self.lrScaling) ? 1 : 0) +
                    (has(self.baseBatchSize) ? 1 : 0)'
                  message: has sgd or adam or adamw or adagrad or rmsprop with no value; write
                    {} for all defaults
                - rule: self.lrScaling == "none" || has(self.baseBatchSize)
                  message: needs baseBatchSize, the batch size that lr was tuned for
                  fieldPath: .lrScaling
                - rule: has(self.sgd) == has(oldSelf.sgd)
                  message: sgd cannot be added or removed once the job is created; delete the
                    job and create it again
                  fieldPath: .sgd
                  reason: FieldValueForbidden
                - rule: has(self.adam) == has(oldSelf.adam)
                  message: adam cannot be added or removed once the job is created; delete the
                    job and create it again
                  fieldPath: .adam
                  reason: FieldValueForbidden
                - rule: has(self.adamw) == has(oldSelf.adamw)
                  message: adamw cannot be added or removed once the job is created; delete
                    the job and create it again
                  fieldPath: .adamw
                  reason: FieldValueForbidden
                - rule: has(self.adagrad) == has(oldSelf.adagrad)
                  message: adagrad cannot be added or removed once the job is created; delete
                    the job and create it again
                  fieldPath: .adagrad
                  reason: FieldValueForbidden
                - rule: has(self.rmsprop) == has(oldSelf.rmsprop)
                  message: rmsprop cannot be added or removed once the job is created; delete
                    the job and create it again
                  fieldPath: .rmsprop
                  reason: FieldValueForbidden
                - rule: has(self.clipGradNorm) == has(oldSelf.clipGradNorm)
                  message: clipGradNorm cannot be added or removed once the job is created;
                    delete the job and create it again
                  fieldPath: .clipGradNorm
                  reason: FieldValueForbidden
                - rule: has(self.clipGradValue) == has(oldSelf.clipGradValue)
                  message: clipGradValue cannot be added or removed once the job is created;
                    delete the job and create it again
                  fieldPath: .clipGradValue
                  reason: FieldValueForbidden
                - rule: has(self.schedule) == has(oldSelf.schedule)
                  message: schedule cannot be added or removed once the job is created; delete
                    the job and create it again
                  fieldPath: .schedule
                  reason: FieldValueForbidden
                - rule: has(self.baseBatchSize) == has(oldSelf.baseBatchSize)
                  message: baseBatchSize cannot be added or removed once the job is created;
                    delete the job and create it again
                  fieldPath: .baseBatchSize
                  reason: FieldValueForbidden
              checkpoint:
                description: When checkpoints are taken, and how many are kept. With neither
                  interval, a checkpoint is taken every 300 seconds.
                type: object
                properties:
                  everySteps:
                    description: The steps between two checkpoints.
                    type: integer
                    format: int64
                    minimum: 1
                    maximum: 1000000000000
                  everySeconds:
                    description: The time between two checkpoints.
                    type: number
                    format: double
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 10000000
                  keep:
                    description: How many of the newest checkpoints are kept.
                    type: integer
                    format: int32
                    minimum: 1
                    maximum: 1000000
                    default: 3
              initFrom:
                description: The path or s3:// URL of a model or checkpoint whose weights a
                  new job starts from.
                type: string
                minLength: 1
                maxLength: 4095
                pattern: ^[^\x00]*$
                x-kubernetes-validations:
                - rule: size(bytes(self)) <= 4095
                  message: must be at most 4095 bytes long
                - rule: self == oldSelf
                  message: initFrom cannot be changed once the job is created; delete the job
                    and create it again
                  reason: FieldValueForbidden
              backoffLimit:
                description: The restarts without progress after which the job fails.
                type: integer
                format: int32
                minimum: 0
                maximum: 1000000
                default: 6
              stepTimeoutSeconds:
                description: A trainer that holds one micro-batch for longer is restarted.
                type: number
                format: double
                minimum: 0
                exclusiveMinimum: true
                maximum: 10000000
                default: 1800.0
              storage:
                description: 'Where the job''s files are: in S3, or on Kubernetes in a volume.
                  Without `claimName`, the operator makes a claim, which outlives the job unless
                  `retain` is false.'
                type: object
                properties:
                  claimName:
                    description: A PersistentVolumeClaim of your own in the job's namespace,
                      which outlives the job.
                    type: string
                    minLength: 1
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: claimName cannot be changed once the job is created; delete the
                        job and create it again
                      reason: FieldValueForbidden
                  size:
                    description: 'The size of the claim that the operator makes, such as 20Gi.
                      Left out: the operator''s default.'
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                    minLength: 1
                    maxLength: 16
                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([kMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self >= 1000000 : !quantity(self).isLessThan(quantity("1M"))'
                      message: must be a size of at least 1M, such as 512Mi, 1.5Gi or 20G
                    - rule: self == oldSelf
                      message: size cannot be changed once the job is created; delete the job
                        and create it again
                      reason: FieldValueForbidden
                  storageClassName:
                    description: 'The class of the claim that the operator makes. Left out:
                      the operator''s or cluster''s default.'
                    type: string
                    minLength: 1
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: storageClassName cannot be changed once the job is created; delete
                        the job and create it again
                      reason: FieldValueForbidden
                  retain:
                    description: The claim that the operator makes outlives the job, with its
                      model and checkpoints.
                    type: boolean
                    default: true
                  url:
                    description: Keeps the job's files in S3, or a store like it, under s3://bucket/prefix.
                      On Kubernetes the job then has no claim.
                    type: string
                    minLength: 1
                    maxLength: 768
                    pattern: ^[^\x00]*$
                    x-kubernetes-validations:
                    - rule: size(bytes(self)) <= 768
                      message: must be at most 768 bytes long
                    - rule: self.matches('^s3://[a-z0-9][a-z0-9._-]{2,62}(/[^?]*)?$')
                      message: expected s3://bucket/prefix, with no credentials or query
                    - rule: self == oldSelf
                      message: url cannot be changed once the job is created; delete the job
                        and create it again
                      reason: FieldValueForbidden
                  secretName:
                    description: On Kubernetes, a Secret whose keys become variables of all
                      the job's processes, such as AWS_ACCESS_KEY_ID.
                    type: string
                    minLength: 1
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                default: {}
                x-kubernetes-validations:
                - rule: '!(has(self.size) && has(self.claimName))'
                  message: cannot be given with claimName, whose claim is already made
                  fieldPath: .size
                  reason: FieldValueForbidden
                - rule: '!(has(self.storageClassName) && has(self.claimName))'
                  message: cannot be given with claimName, whose claim is already made
                  fieldPath: .storageClassName
                  reason: FieldValueForbidden
                - rule: '!(has(self.claimName) && has(self.url))'
                  message: cannot be given with url, which needs no claim
                  fieldPath: .claimName
                  reason: FieldValueForbidden
                - rule: '!(has(self.size) && has(self.url))'
                  message: cannot be given with url, which needs no claim
                  fieldPath: .size
                  reason: FieldValueForbidden
                - rule: '!(has(self.storageClassName) && has(self.url))'
                  message: cannot be given with url, which needs no claim
                  fieldPath: .storageClassName
                  reason: FieldValueForbidden
                - rule: has(self.claimName) == has(oldSelf.claimName)
                  message: claimName cannot be added or removed once the job is created; delete
                    the job and create it again
                  fieldPath: .claimName
                  reason: FieldValueForbidden
                - rule: has(self.size) == has(oldSelf.size)
                  message: size cannot be added or removed once the job is created; delete the
                    job and create it again
                  fieldPath: .size
                  reason: FieldValueForbidden
                - rule: has(self.storageClassName) == has(oldSelf.storageClassName)
                  message: storageClassName cannot be added or removed once the job is created;
                    delete the job and create it again
                  fieldPath: .storageClassName
                  reason: FieldValueForbidden
                - rule: has(self.url) == has(oldSelf.url)
                  message: url cannot be added or removed once the job is created; delete the
                    job and create it again
                  fieldPath: .url
                  reason: FieldValueForbidden
              suspend:
                description: On Kubernetes, takes a checkpoint and frees the job's pods.
                type: boolean
                default: false
              async:
                description: 'Settings of `mode: async`.'
                type: object
                properties:
                  push:
                    description: 'What a trainer sends.

                      - `gradient`: A gradient, for the servers'' optimizer.

                      - `delta`: The change that the trainer''s own optimizer made to its weights.'
                    type: string
                    enum:
                    - gradient
                    - delta
                    default: gradient
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: push cannot be changed once the job is created; delete the job
                        and create it again
                      reason: FieldValueForbidden
                  maxStaleness:
                    description: A push whose weights are older by more steps is computed again.
                    type: integer
                    format: int64
                    minimum: 0
                    maximum: 1000000000000
                    default: 64
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: maxStaleness cannot be changed once the job is created; delete
                        the job and create it again
                      reason: FieldValueForbidden
              easgd:
                description: 'Settings of `mode: easgd`.'
                type: object
                properties:
                  period:
                    description: A trainer's local steps between two exchanges with the centre.
                    type: integer
                    format: int64
                    minimum: 1
                    maximum: 65536
                    default: 10
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: period cannot be changed once the job is created; delete the
                        job and create it again
                      reason: FieldValueForbidden
                  movingRate:
                    description: 'The share of their difference by which a trainer and the centre
                      move towards each other. Left out: 0.9 / (period * trainers).'
                    type: number
                    format: double
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 1
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: movingRate cannot be changed once the job is created; delete
                        the job and create it again
                      reason: FieldValueForbidden
                  rho:
                    description: Adds rho * (weights - centre) to each local gradient.
                    type: number
                    format: double
                    minimum: 0
                    default: 0.0
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: rho cannot be changed once the job is created; delete the job
                        and create it again
                      reason: FieldValueForbidden
                  barrier:
                    description: The first step waits until all trainers are there. No later
                      one waits for anybody.
                    type: boolean
                    default: false
                x-kubernetes-validations:
                - rule: has(self.movingRate) == has(oldSelf.movingRate)
                  message: movingRate cannot be added or removed once the job is created; delete
                    the job and create it again
                  fieldPath: .movingRate
                  reason: FieldValueForbidden
              diloco:
                description: 'Settings of `mode: diloco`.'
                type: object
                properties:
                  period:
                    description: The local steps of a round.
                    type: integer
                    format: int64
                    minimum: 1
                    maximum: 1000000
                    default: 50
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: period cannot be changed once the job is created; delete the
                        job and create it again
                      reason: FieldValueForbidden
                  outerLr:
                    description: The learning rate of the outer step.
                    type: number
                    format: double
                    minimum: 0
                    exclusiveMinimum: true
                    default: 0.7
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: outerLr cannot be changed once the job is created; delete the
                        job and create it again
                      reason: FieldValueForbidden
                  outerMomentum:
                    description: The Nesterov momentum of the outer step.
                    type: number
                    format: double
                    minimum: 0
                    maximum: 1
                    exclusiveMaximum: true
                    default: 0.9
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: outerMomentum cannot be changed once the job is created; delete
                        the job and create it again
                      reason: FieldValueForbidden
              profile:
                description: The steps to record traces of.
                type: object
                properties:
                  steps:
                    description: Single steps.
                    type: array
                    maxItems: 4096
                    items:
                      type: integer
                      format: int64
                      minimum: 1
                      maximum: 1000000000000
                  range:
                    description: Consecutive steps.
                    type: object
                    required:
                    - from
                    - to
                    properties:
                      from:
                        description: The first step.
                        type: integer
                        format: int64
                        minimum: 1
                        maximum: 1000000000000
                      to:
                        description: The last step.
                        type: integer
                        format: int64
                        minimum: 1
                        maximum: 1000000000000
                    x-kubernetes-validations:
                    - rule: '!(has(self.to) && self.to < self.from)'
                      message: must be at least `from`
                      fieldPath: .to
                      reason: FieldValueForbidden
              coordinator:
                description: The process that keeps the job's plan and files.
                type: object
                properties:
                  template:
                    description: On Kubernetes, the coordinator's pod template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  memoryBudget:
                    description: 'The memory that the coordinator may use, such as 1Gi. Left
                      out: its container''s limit, or else its machine''s memory.'
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                    minLength: 1
                    maxLength: 16
                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([kMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self >= 1000000 : !quantity(self).isLessThan(quantity("1M"))'
                      message: must be a size of at least 1M, such as 512Mi, 1.5Gi or 20G
                  diskBudget:
                    description: 'The disk space that the job''s files may use. Left out: on
                      Kubernetes, the size of the claim that the operator makes; otherwise no
                      limit.'
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                    minLength: 1
                    maxLength: 16
                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([kMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self >= 1000000 : !quantity(self).isLessThan(quantity("1M"))'
                      message: must be a size of at least 1M, such as 512Mi, 1.5Gi or 20G
              activeDeadlineSeconds:
                description: On Kubernetes, the job fails this long after it was started or
                  last resumed.
                type: integer
                format: int64
                minimum: 1
                maximum: 1000000000
              ttlSecondsAfterFinished:
                description: On Kubernetes, the job is deleted this long after it has succeeded
                  or failed.
                type: integer
                format: int64
                minimum: 0
                maximum: 1000000000
              cleanPodPolicy:
                description: 'On Kubernetes, which pods are deleted when the job ends.

                  - `running`: Pods that have ended stay, with their logs. Any that still runs
                  is stopped, and stays too.

                  - `all`: Every pod is deleted.'
                type: string
                enum:
                - running
                - all
                default: running
              logFormat:
                description: 'How the coordinator, the servers and the workers write their logs.

                  - `text`: Lines for people.

                  - `json`: A JSON object a line, with the job, the role and the step.'
                type: string
                enum:
                - text
                - json
                default: text
              gpu:
                description: 'Asks for a GPU for each trainer: one that then computes on the
                  CPU is refused. On Kubernetes, an `nvidia.com/gpu` limit of the workers implies
                  it.'
                type: object
                properties:
                  shared:
                    description: Lets trainers take turns on too few GPUs. They then all-reduce
                      through their workers, as on CPUs.
                    type: boolean
                    default: false
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: shared cannot be changed once the job is created; delete the
                        job and create it again
                      reason: FieldValueForbidden
                  reduction:
                    description: 'Who adds the gradients that are all-reduced.

                      - `ordered`: NCCL moves the pieces, and Paceline adds them in its one
                      order.

                      - `nccl`: NCCL adds them too, so the bits depend on the trainers and on
                      the network.'
                    type: string
                    enum:
                    - ordered
                    - nccl
                    default: ordered
                    x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: reduction cannot be changed once the job is created; delete the
                        job and create it again
                      reason: FieldValueForbidden
                  timeoutSeconds:
                    description: An all-reduce that takes longer, connecting included, is aborted
                      and tried again.
                    type: number
                    format: double
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 10000000
                    default: 120.0
                  deterministic:
                    description: Turns on PyTorch's deterministic settings in a trainer whose
                      model is on a GPU. An operation that has no deterministic form is then
                      an error. Without them, the bits differ from run to run.
                    type: boolean
                    default: true
              gradients:
                description: 'How gradients travel. `bf16` halves their bytes, and needs `mode:
                  sync`.

                  - `fp32`: As they were computed.

                  - `bf16`: Each micro-batch''s dense gradient is rounded to bfloat16, and sums
                  stay in 32 bits.'
                type: string
                enum:
                - fp32
                - bf16
                default: fp32
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: gradients cannot be changed once the job is created; delete the job
                    and create it again
                  reason: FieldValueForbidden
              maxSkippedSteps:
                description: So many steps in a row, with a gradient or a loss that is not finite,
                  fail the job.
                type: integer
                format: int64
                minimum: 1
                maximum: 1000000000000
                default: 50
              heartbeatSeconds:
                description: How often each process gives a sign of life. How long a silent,
                  frozen or stuck one is waited for are multiples of it.
                type: number
                format: double
                minimum: 0.25
                maximum: 600
                default: 1.0
              encryption:
                description: 'Which of the job''s links are encrypted. The keys follow from
                  its token.

                  - `auto`: TLS 1.3 on every connection that leaves loopback.

                  - `always`: On loopback too.

                  - `none`: For a network that you trust, or that encrypts by itself.'
                type: string
                enum:
                - auto
                - always
                - none
                default: auto
              scheduling:
                description: On Kubernetes, when the job may start.
                type: object
                properties:
                  queue:
                    description: 'A LocalQueue of Kueue, in the job''s namespace. Left out:
                      the one that the job''s label `kueue.x-k8s.io/queue-name` names, if any.'
                    type: string
                    minLength: 1
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  minWorkers:
                    description: The workers without which the job does not start, or all of
                      them if it has fewer. Others come and go singly.
                    type: integer
                    format: int32
                    minimum: 1
                    maximum: 4096
                    default: 1
              scriptRules:
                description: 'The version of the rules by which a PyTorch script''s losses are
                  weighed and its tensors named. Left out: the newest when the job first starts,
                  which it then keeps.'
                type: integer
                format: int32
                minimum: 1
                maximum: 2
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: scriptRules cannot be changed once the job is created; delete the
                    job and create it again
                  reason: FieldValueForbidden
              stateCopies:
                description: 'How many processes hold each part of the optimizer''s state. With
                  2 or more, no single death costs a rollback. It changes no bit. Left out:
                  1 among servers, and every worker among those that all-reduce, or as many
                  as their memory allows but at least 2.'
                type: integer
                format: int32
                minimum: 1
                maximum: 4096
              check:
                description: How a job in `sync` or `diloco` checks that its trainers and machines
                  compute the same bits.
                type: object
                properties:
                  fraction:
                    description: The share of micro-batches that are computed twice. 0 turns
                      all checks off, and lifts any quarantine.
                    type: number
                    format: double
                    minimum: 0
                    maximum: 1
                    default: 0.01
            x-kubernetes-validations:
            - rule: '!(has(self.model) && has(self.workers.command) && size(self.workers.command)
                > 0)'
              message: cannot be given with workers.command, whose program decides it
              fieldPath: .model
              reason: FieldValueForbidden
            - rule: '!(has(self.data) && has(self.workers.command) && size(self.workers.command)
                > 0)'
              message: cannot be given with workers.command, whose program decides it
              fieldPath: .data
              reason: FieldValueForbidden
            - rule: '!(has(self.optimizer) && has(self.workers.command) && size(self.workers.command)
                > 0)'
              message: cannot be given with workers.command, whose program decides it
              fieldPath: .optimizer
              reason: FieldValueForbidden
            - rule: '!(has(self.batchSize) && has(self.workers.command) && size(self.workers.command)
                > 0)'
              message: cannot be given with workers.command, whose program decides it
              fieldPath: .batchSize
              reason: FieldValueForbidden
            - rule: '!(has(self.epochs) && has(self.workers.command) && size(self.workers.command)
                > 0)'
              message: cannot be given with workers.command, whose program decides it
              fieldPath: .epochs
              reason: FieldValueForbidden
            - rule: '!(has(self.steps) && has(self.workers.command) && size(self.workers.command)
                > 0)'
              message: cannot be given with workers.command, whose program decides it
              fieldPath: .steps
              reason: FieldValueForbidden
            - rule: has(self.model) || !(!(has(self.workers.command) && size(self.workers.command)
                > 0))
              message: is required without workers.command
              fieldPath: .model
              reason: FieldValueRequired
            - rule: has(self.optimizer) || !(!(has(self.workers.command) && size(self.workers.command)
                > 0))
              message: is required without workers.command
              fieldPath: .optimizer
              reason: FieldValueRequired
            - rule: has(self.batchSize) || !(!(has(self.workers.command) && size(self.workers.command)
                > 0))
              message: is required without workers.command
              fieldPath: .batchSize
              reason: FieldValueRequired
            - rule: '!(has(self.gpu) && !(has(self.workers.command) && size(self.workers.command)
                > 0))'
              message: 'needs workers.command: built-in models use CPUs'
              fieldPath: .gpu
              reason: FieldValueForbidden
            - rule: '!(has(self.scriptRules) && !(has(self.workers.command) && size(self.workers.command)
                > 0))'
              message: needs workers.command
              fieldPath: .scriptRules
              reason: FieldValueForbidden
            - rule: has(self.steps) || !(!(has(self.workers.command) && size(self.workers.command)
                > 0) && !has(self.epochs))
              message: a job needs epochs or steps
              fieldPath: .steps
              reason: FieldValueRequired
            - rule: '!(has(self.steps) && has(self.epochs))'
              message: cannot be given with epochs; choose one
              fieldPath: .steps
              reason: FieldValueForbidden
            - rule: '!(has(self.epochs) && has(self.model) && has(self.model.synthetic))'
              message: a synthetic model has no data to pass over; use steps
              fieldPath: .epochs
              reason: FieldValueForbidden
            - rule: '!(has(self.microBatches) && has(self.batchSize) && self.microBatches >
                self.batchSize)'
              message: must be at most batchSize
              fieldPath: .microBatches
              reason: FieldValueForbidden
            - rule: '!(has(self.data) && has(self.model) && has(self.model.synthetic))'
              message: a synthetic model takes no data
              fieldPath: .data
              reason: FieldValueForbidden
            - rule: has(self.data) || !(!(has(self.workers.command) && size(self.workers.command)
                > 0) && has(self.model) && has(self.model.mlp))
              message: is required by model.mlp
              fieldPath: .data
              reason: FieldValueRequired
            - rule: '!(has(self.model) && has(self.model.mlp) && has(self.data) && has(self.data.csv))'
              message: model.mlp reads data.idx
              fieldPath: .data.csv
              reason: FieldValueForbidden
            - rule: has(self.data) || !(!(has(self.workers.command) && size(self.workers.command)
                > 0) && has(self.model) && has(self.model.recommender))
              message: is required by model.recommender
              fieldPath: .data
              reason: FieldValueRequired
            - rule: '!(has(self.model) && has(self.model.recommender) && has(self.data) && has(self.data.idx))'
              message: model.recommender reads data.csv
              fieldPath: .data.idx
              reason: FieldValueForbidden
            - rule: '!((has(self.model) && has(self.model.recommender) || has(self.model) &&
                has(self.model.synthetic) && has(self.model.synthetic.tables) && size(self.model.synthetic.tables)
                > 0) && has(self.optimizer) && has(self.optimizer.adamw))'
              message: cannot train tables; use sgd, adagrad or adam
              fieldPath: .optimizer.adamw
              reason: FieldValueForbidden
            - rule: '!((has(self.model) && has(self.model.recommender) || has(self.model) &&
                has(self.model.synthetic) && has(self.model.synthetic.tables) && size(self.model.synthetic.tables)
                > 0) && has(self.optimizer) && has(self.optimizer.rmsprop))'
              message: cannot train tables; use sgd, adagrad or adam
              fieldPath: .optimizer.rmsprop
              reason: FieldValueForbidden
            - rule: '!((has(self.model) && has(self.model.recommender) || has(self.model) &&
                has(self.model.synthetic) && has(self.model.synthetic.tables) && size(self.model.synthetic.tables)
                > 0) && has(self.optimizer) && has(self.optimizer.sgd) && has(self.optimizer.sgd.momentum)
                && self.optimizer.sgd.momentum != 0.0)'
              message: must be 0 for a model with tables
              fieldPath: .optimizer.sgd.momentum
              reason: FieldValueForbidden
            - rule: '!((has(self.model) && has(self.model.recommender) || has(self.model) &&
                has(self.model.synthetic) && has(self.model.synthetic.tables) && size(self.model.synthetic.tables)
                > 0) && has(self.optimizer) && has(self.optimizer.adam) && has(self.optimizer.adam.amsgrad)
                && self.optimizer.adam.amsgrad != false)'
              message: must be false for a model with tables
              fieldPath: .optimizer.adam.amsgrad
              reason: FieldValueForbidden
            - rule: '!(has(self.parameterServers) && self.parameterServers.replicas == 0 &&
                self.strategy in ["ps", "hybrid"])'
              message: must be at least 1 with strategy ps or hybrid; allreduce needs no servers
              fieldPath: .parameterServers.replicas
            - rule: '!(has(self.async) && self.mode != "async")'
              message: 'needs mode: async'
              fieldPath: .async
              reason: FieldValueForbidden
            - rule: '!(has(self.easgd) && self.mode != "easgd")'
              message: 'needs mode: easgd'
              fieldPath: .easgd
              reason: FieldValueForbidden
            - rule: '!(has(self.diloco) && self.mode != "diloco")'
              message: 'needs mode: diloco'
              fieldPath: .diloco
              reason: FieldValueForbidden
            - rule: self.mode == "sync" || self.gradients == "fp32"
              message: must be fp32, unless the mode is sync
              fieldPath: .gradients
            - rule: self.mode == "sync" || self.strategy in ["ps", "auto"]
              message: must be ps or auto, unless the mode is sync
              fieldPath: .strategy
            - rule: self.mode == "sync" || !(has(self.parameterServers) && self.parameterServers.replicas
                == 0 && self.strategy == "auto")
              message: must be at least 1, unless the mode is sync
              fieldPath: .parameterServers.replicas
            - rule: self.mode == "sync" || (self.mode == "async" && (!has(self.async) || self.async.push
                == "gradient")) || !(has(self.model) && has(self.model.recommender))
              message: 'has tables, which need mode: sync, or async with push: gradient'
              fieldPath: .model.recommender
              reason: FieldValueForbidden
            - rule: self.mode == "sync" || (self.mode == "async" && (!has(self.async) || self.async.push
                == "gradient")) || !(has(self.model) && has(self.model.synthetic) && has(self.model.synthetic.tables)
                && size(self.model.synthetic.tables) > 0)
              message: 'has tables, which need mode: sync, or async with push: gradient'
              fieldPath: .model.synthetic.tables
              reason: FieldValueForbidden
            - rule: has(self.epochs) == has(oldSelf.epochs)
              message: epochs cannot be added or removed once the job is created; delete the
                job and create it again
              fieldPath: .epochs
              reason: FieldValueForbidden
            - rule: has(self.steps) == has(oldSelf.steps)
              message: steps cannot be added or removed once the job is created; delete the
                job and create it again
              fieldPath: .steps
              reason: FieldValueForbidden
            - rule: has(self.batchSize) == has(oldSelf.batchSize)
              message: batchSize cannot be added or removed once the job is created; delete
                the job and create it again
              fieldPath: .batchSize
              reason: FieldValueForbidden
            - rule: has(self.microBatches) == has(oldSelf.microBatches)
              message: microBatches cannot be added or removed once the job is created; delete
                the job and create it again
              fieldPath: .microBatches
              reason: FieldValueForbidden
            - rule: has(self.model) == has(oldSelf.model)
              message: model cannot be added or removed once the job is created; delete the
                job and create it again
              fieldPath: .model
              reason: FieldValueForbidden
            - rule: has(self.data) == has(oldSelf.data)
              message: data cannot be added or removed once the job is created; delete the job
                and create it again
              fieldPath: .data
              reason: FieldValueForbidden
            - rule: has(self.optimizer) == has(oldSelf.optimizer)
              message: optimizer cannot be added or removed once the job is created; delete
                the job and create it again
              fieldPath: .optimizer
              reason: FieldValueForbidden
            - rule: has(self.initFrom) == has(oldSelf.initFrom)
              message: initFrom cannot be added or removed once the job is created; delete the
                job and create it again
              fieldPath: .initFrom
              reason: FieldValueForbidden
            - rule: has(self.async) == has(oldSelf.async)
              message: async cannot be added or removed once the job is created; delete the
                job and create it again
              fieldPath: .async
              reason: FieldValueForbidden
            - rule: has(self.easgd) == has(oldSelf.easgd)
              message: easgd cannot be added or removed once the job is created; delete the
                job and create it again
              fieldPath: .easgd
              reason: FieldValueForbidden
            - rule: has(self.diloco) == has(oldSelf.diloco)
              message: diloco cannot be added or removed once the job is created; delete the
                job and create it again
              fieldPath: .diloco
              reason: FieldValueForbidden
            - rule: has(self.gpu) == has(oldSelf.gpu)
              message: gpu cannot be added or removed once the job is created; delete the job
                and create it again
              fieldPath: .gpu
              reason: FieldValueForbidden
            - rule: has(self.scriptRules) == has(oldSelf.scriptRules)
              message: scriptRules cannot be added or removed once the job is created; delete
                the job and create it again
              fieldPath: .scriptRules
              reason: FieldValueForbidden
          status:
            description: What the job is doing, as the operator last saw it.
            type: object
            properties:
              state:
                description: Starting, Running, Restarting, Suspending, Suspended, Succeeded
                  or Failed.
                type: string
              message:
                description: What the job waits for, what troubles it, or why it failed.
                type: string
              step:
                description: The last committed step, at most 5 seconds old while the coordinator
                  is up.
                type: integer
                format: int64
              steps:
                description: The steps of the whole job, or 0 while it reads a stream of unknown
                  length.
                type: integer
                format: int64
              loss:
                description: The loss of the last step.
                type: number
                format: double
              checkpointStep:
                description: The step of the newest checkpoint.
                type: integer
                format: int64
              furthestStep:
                description: The highest step so far. It is ahead of `step` while steps are
                  replayed.
                type: integer
                format: int64
              weightsDigest:
                description: The SHA-256 of the final model.safetensors, in hexadecimal.
                type: string
              metrics:
                description: The final results, such as testAccuracy.
                type: object
                additionalProperties:
                  type: number
                  format: double
              workers:
                description: The workers whose pods are running.
                type: integer
                format: int32
              selector:
                description: The label selector of the workers' pods.
                type: string
              restarts:
                description: The pods that failed and were replaced. Evicted and deleted pods
                  do not count.
                type: integer
                format: int32
              failures:
                description: The processes that have failed lately.
                type: array
                items:
                  type: object
                  properties:
                    process:
                      description: Whose pods have failed, such as ps-0.
                      type: string
                    podUid:
                      description: The last of those pods.
                      type: string
                    time:
                      description: When the operator learned of that.
                      type: string
                    step:
                      description: The furthest step that the job had reached by then.
                      type: integer
                      format: int64
                    withoutProgress:
                      description: The failures at that step, which count towards `backoffLimit`.
                      type: integer
                      format: int32
                    inARow:
                      description: The failures in quick succession, each of which doubles the
                        wait for a replacement.
                      type: integer
                      format: int32
              image:
                description: The image of pods whose template names none. Once training begins
                  it never changes, so that upgrading the operator leaves the job alone.
                type: string
              claimName:
                description: The claim that holds the job's files, in a directory named after
                  the job.
                type: string
              startTime:
                description: When the job was started or last resumed.
                type: string
              completionTime:
                description: When the job succeeded or failed.
                type: string
              updateTime:
                description: When this status was written.
                type: string
              observedGeneration:
                description: The generation of the spec that this status answers.
                type: integer
                format: int64
              conditions:
                description: The same state, in the form that `kubectl wait` reads.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: Running, Restarting, Suspended, Succeeded or Failed.
                      type: string
                      default: ''
                    status:
                      description: True or False.
                      type: string
                    reason:
                      description: The cause, as one word for programs.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              strategy:
                description: ps, allreduce or hybrid, once that is decided. It never changes
                  afterwards.
                type: string
              claimSize:
                description: The size with which the operator made that claim, if it did.
                type: string
              secretName:
                description: The Secret with the job's token.
                type: string
              authority:
                description: The certificate, in PEM, by which to trust the job's processes
                  under the name paceline-job.
                type: string
              admitted:
                description: The coordinator, the servers and `scheduling.minWorkers` have all
                  had nodes since the job last waited for room.
                type: boolean
              gangScheduler:
                description: The gang scheduler that places its pods, if any. Once training
                  begins it never changes.
                type: string
              memoryRequests:
                description: By role, the bytes of memory that pods request unless their template
                  says.
                type: object
                additionalProperties:
                  type: integer
                  format: int64
              sizedRevision:
                description: A hash of the spec that those were worked out for.
                type: string
              provenRevision:
                description: A hash of the last spec that the job has trained with.
                type: string
              failedGeneration:
                description: The generation of an edit that the job could not go on with. It
                  waits for another.
                type: integer
                format: int64
              attempt:
                description: How often the job was started again after a failure.
                type: integer
                format: int32
              resumed:
                description: The value of the annotation paceline.dev/resume that the operator
                  has last acted on.
                type: string
              lostNode:
                description: The node that the last coordinator was lost with, until the next
                  one runs.
                type: string
              retryTime:
                description: The nodes had no room for the job, so it has no pods until this
                  time.
                type: string
              shortage:
                description: What the scheduler said then.
                type: string
              quarantines:
                description: The workers that the job's checks have found to miscompute.
                type: array
                items:
                  type: object
                  properties:
                    process:
                      description: Such as worker-1.
                      type: string
                    node:
                      description: Where it gave wrong results. Its pods avoid that node.
                      type: string
              storageUrl:
                description: The URL that holds the job's files, if no claim does.
                type: string
              portable:
                description: '`image` can put Paceline into pods of other images, and serve
                  the job''s files.'
                type: boolean
              pins:
                description: What `workers.requirements` came to, as a pip constraints file.
                  Every worker installs that.
                type: string
              pinnedImage:
                description: The workers' image that those were resolved in.
                type: string
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: paceline:paceline:paceline:edit
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
    rbac.authorization.k8s.io/aggregate-to-admin: 'true'
rules:
- apiGroups:
  - paceline.dev
  resources:
  - trainingjobs
  verbs:
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - paceline.dev
  resources:
  - trainingjobs/scale
  verbs:
  - update
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: paceline:paceline:paceline:metrics
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
rules:
- nonResourceURLs:
  - /metrics
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: paceline:paceline:paceline:operator
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - paceline.dev
  resources:
  - trainingjobs
  verbs:
  - list
  - watch
  - delete
- apiGroups:
  - paceline.dev
  resources:
  - trainingjobs/status
  - trainingjobs/finalizers
  verbs:
  - update
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - watch
  - create
  - delete
  - patch
- apiGroups:
  - ''
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - list
  - watch
  - create
  - patch
- apiGroups:
  - ''
  resources:
  - persistentvolumeclaims
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - secrets
  - events
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - resourcequotas
  verbs:
  - list
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - create
  - patch
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - create
  - patch
- apiGroups:
  - scheduling.volcano.sh
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - create
  - patch
- apiGroups:
  - paceline.dev
  resources:
  - trainingjobs
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: paceline:paceline:paceline:reviews
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: paceline:paceline:paceline:view
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
    rbac.authorization.k8s.io/aggregate-to-admin: 'true'
rules:
- apiGroups:
  - paceline.dev
  resources:
  - trainingjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - paceline.dev
  resources:
  - trainingjobs/scale
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: paceline:paceline:paceline:operator
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: paceline:paceline:paceline:operator
subjects:
- kind: ServiceAccount
  name: paceline-operator
  namespace: paceline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: paceline:paceline:paceline:reviews
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: paceline:paceline:paceline:reviews
subjects:
- kind: ServiceAccount
  name: paceline-operator
  namespace: paceline
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: paceline-fleet-dashboard
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
    grafana_dashboard: '1'
data:
  paceline-fleet.json: '{"annotations":{"list":[]},"description":"All training jobs, and the
    operator.","editable":true,"graphTooltip":1,"links":[{"keepTime":true,"tags":["paceline"],"title":"Paceline","type":"dashboards"}],"panels":[{"collapsed":false,"gridPos":{"h":1,"w":24,"x":0,"y":0},"id":1,"panels":[],"title":"Which
    job needs attention?","type":"row"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Jobs
    whose pods are up.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"0","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"green","value":1}]},"unit":"locale"},"overrides":[]},"gridPos":{"h":4,"w":4,"x":0,"y":1},"id":2,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"sum(max
    by (namespace, training_job, state) (paceline_operator_job_state{namespace=~\"$namespace\",
    training_job!=\"\", state=~\"Running\"}))","instant":true,"legendFormat":"Running","range":false,"refId":"A"}],"title":"Running","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Starting
    or restarting.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"0","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"orange","value":1}]},"unit":"locale"},"overrides":[]},"gridPos":{"h":4,"w":4,"x":4,"y":1},"id":3,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"sum(max
    by (namespace, training_job, state) (paceline_operator_job_state{namespace=~\"$namespace\",
    training_job!=\"\", state=~\"Starting|Restarting\"}))","instant":true,"legendFormat":"Waiting","range":false,"refId":"A"}],"title":"Waiting","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Until
    they are deleted.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"0","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"red","value":1}]},"unit":"locale"},"overrides":[]},"gridPos":{"h":4,"w":4,"x":8,"y":1},"id":4,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"sum(max
    by (namespace, training_job, state) (paceline_operator_job_state{namespace=~\"$namespace\",
    training_job!=\"\", state=~\"Failed\"}))","instant":true,"legendFormat":"Failed","range":false,"refId":"A"}],"title":"Failed","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Jobs
    whose step is overdue.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"0","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"red","value":1}]},"unit":"locale"},"overrides":[]},"gridPos":{"h":4,"w":4,"x":12,"y":1},"id":5,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"sum(max
    by (namespace, training_job) (paceline_stalled{namespace=~\"$namespace\", training_job!=\"\"}))","instant":true,"legendFormat":"Stalled","range":false,"refId":"A"}],"title":"Stalled","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Processes,
    in all jobs.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"0","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"orange","value":1}]},"unit":"locale"},"overrides":[]},"gridPos":{"h":4,"w":4,"x":16,"y":1},"id":6,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"sum(max
    by (namespace, training_job) (paceline_stragglers{namespace=~\"$namespace\", training_job!=\"\"}))","instant":true,"legendFormat":"Stragglers","range":false,"refId":"A"}],"title":"Stragglers","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Running
    pods.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"0","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"text","value":1}]},"unit":"locale"},"overrides":[]},"gridPos":{"h":4,"w":4,"x":20,"y":1},"id":7,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"sum(max
    by (namespace, training_job) (paceline_operator_job_workers{namespace=~\"$namespace\", training_job!=\"\"}))","instant":true,"legendFormat":"Workers","range":false,"refId":"A"}],"title":"Workers","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"A
    job''s name opens its dashboard.","fieldConfig":{"defaults":{},"overrides":[{"matcher":{"id":"byName","options":"Value
    #A"},"properties":[{"id":"displayName","value":"Step"},{"id":"unit","value":"locale"}]},{"matcher":{"id":"byName","options":"Value
    #B"},"properties":[{"id":"displayName","value":"Done"},{"id":"unit","value":"percentunit"}]},{"matcher":{"id":"byName","options":"Value
    #C"},"properties":[{"id":"displayName","value":"Steps a second"},{"id":"unit","value":"short"}]},{"matcher":{"id":"byName","options":"Value
    #D"},"properties":[{"id":"displayName","value":"Since the last step"},{"id":"unit","value":"s"},{"id":"color","value":{"mode":"thresholds"}},{"id":"thresholds","value":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"orange","value":60},{"color":"red","value":600}]}},{"id":"custom.cellOptions","value":{"type":"color-text"}}]},{"matcher":{"id":"byName","options":"Value
    #E"},"properties":[{"id":"displayName","value":"Loss"},{"id":"unit","value":"none"}]},{"matcher":{"id":"byName","options":"Value
    #F"},"properties":[{"id":"displayName","value":"Workers"},{"id":"unit","value":"locale"}]},{"matcher":{"id":"byName","options":"Value
    #G"},"properties":[{"id":"displayName","value":"Stragglers"},{"id":"unit","value":"locale"},{"id":"color","value":{"mode":"thresholds"}},{"id":"thresholds","value":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"orange","value":1}]}},{"id":"custom.cellOptions","value":{"type":"color-text"}}]},{"matcher":{"id":"byName","options":"Value
    #H"},"properties":[{"id":"displayName","value":"Failed pods"},{"id":"unit","value":"locale"},{"id":"color","value":{"mode":"thresholds"}},{"id":"thresholds","value":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"orange","value":1}]}},{"id":"custom.cellOptions","value":{"type":"color-text"}}]},{"matcher":{"id":"byName","options":"Value
    #I"},"properties":[{"id":"displayName","value":"Checkpoint''s age"},{"id":"unit","value":"s"},{"id":"color","value":{"mode":"thresholds"}},{"id":"thresholds","value":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"red","value":3600}]}},{"id":"custom.cellOptions","value":{"type":"color-text"}}]},{"matcher":{"id":"byName","options":"training_job"},"properties":[{"id":"links","value":[{"title":"Open","url":"/d/paceline-job?var-namespace=${__data.fields.namespace:percentencode}&var-job=${__value.raw:percentencode}&${datasource:queryparam}&${__url_time_range}"}]}]}]},"gridPos":{"h":10,"w":24,"x":0,"y":5},"id":8,"options":{"cellHeight":"sm","showHeader":true},"targets":[{"expr":"(max
    by (namespace, training_job, state) (paceline_operator_job_state{namespace=~\"$namespace\",
    training_job!=\"\", state=~\".+\"}) == 1) * on (namespace, training_job) group_left () max
    by (namespace, training_job) (paceline_operator_job_step{namespace=~\"$namespace\", training_job!=\"\"})","format":"table","instant":true,"legendFormat":"Step","range":false,"refId":"A"},{"expr":"max
    by (namespace, training_job) (paceline_operator_job_step{namespace=~\"$namespace\", training_job!=\"\"})
    / max by (namespace, training_job) (paceline_operator_job_planned_steps{namespace=~\"$namespace\",
    training_job!=\"\"})","format":"table","instant":true,"legendFormat":"Done","range":false,"refId":"B"},{"expr":"sum
    by (namespace, training_job) (rate(paceline_steps_total{namespace=~\"$namespace\", training_job!=\"\",
    role=\"coordinator\"}[$__rate_interval]))","format":"table","instant":true,"legendFormat":"Steps
    a second","range":false,"refId":"C"},{"expr":"min by (namespace, training_job) (clamp_min(timestamp(paceline_last_step_timestamp_seconds{namespace=~\"$namespace\",
    training_job!=\"\"}) - paceline_last_step_timestamp_seconds{namespace=~\"$namespace\", training_job!=\"\"},
    0))","format":"table","instant":true,"legendFormat":"Since the last step","range":false,"refId":"D"},{"expr":"max
    by (namespace, training_job) (paceline_operator_job_loss{namespace=~\"$namespace\", training_job!=\"\"})","format":"table","instant":true,"legendFormat":"Loss","range":false,"refId":"E"},{"expr":"max
    by (namespace, training_job) (paceline_operator_job_workers{namespace=~\"$namespace\", training_job!=\"\"})","format":"table","instant":true,"legendFormat":"Workers","range":false,"refId":"F"},{"expr":"max
    by (namespace, training_job) (paceline_stragglers{namespace=~\"$namespace\", training_job!=\"\"})","format":"table","instant":true,"legendFormat":"Stragglers","range":false,"refId":"G"},{"expr":"max
    by (namespace, training_job) (paceline_operator_job_restarts_total{namespace=~\"$namespace\",
    training_job!=\"\"})","format":"table","instant":true,"legendFormat":"Failed pods","range":false,"refId":"H"},{"expr":"max
    by (namespace, training_job) (paceline_checkpoint_age_seconds{namespace=~\"$namespace\",
    training_job!=\"\"})","format":"table","instant":true,"legendFormat":"Checkpoint''s age","range":false,"refId":"I"}],"title":"Jobs","transformations":[{"id":"merge","options":{}},{"id":"organize","options":{"excludeByName":{"Time":true}}}],"type":"table"},{"collapsed":false,"gridPos":{"h":1,"w":24,"x":0,"y":15},"id":9,"panels":[],"title":"Over
    time","type":"row"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"As
    in kubectl get.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":70,"showPoints":"auto","stacking":{"mode":"normal"}},"noValue":"No
    data","unit":"short"},"overrides":[{"matcher":{"id":"byName","options":"Starting"},"properties":[{"id":"color","value":{"fixedColor":"blue","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Running"},"properties":[{"id":"color","value":{"fixedColor":"green","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Restarting"},"properties":[{"id":"color","value":{"fixedColor":"orange","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Suspending"},"properties":[{"id":"color","value":{"fixedColor":"purple","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Suspended"},"properties":[{"id":"color","value":{"fixedColor":"purple","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Succeeded"},"properties":[{"id":"color","value":{"fixedColor":"dark-green","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Failed"},"properties":[{"id":"color","value":{"fixedColor":"red","mode":"fixed"}}]}]},"gridPos":{"h":8,"w":12,"x":0,"y":16},"id":10,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum
    by (state) (max by (namespace, training_job, state) (paceline_operator_job_state{namespace=~\"$namespace\",
    training_job!=\"\", state=~\".+\"}))","instant":false,"legendFormat":"{{state}}","range":true,"refId":"A"}],"title":"Jobs
    by state","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"By
    job.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":12,"x":12,"y":16},"id":11,"options":{"legend":{"calcs":["lastNotNull"],"displayMode":"table","placement":"right","showLegend":true,"sortBy":"Last
    *","sortDesc":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum by
    (namespace, training_job) (rate(paceline_samples_total{namespace=~\"$namespace\", training_job!=\"\"}[$__rate_interval]))","instant":false,"legendFormat":"{{namespace}}/{{training_job}}","range":true,"refId":"A"}],"title":"Samples
    a second","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"The
    share of each job''s time that went into steps that were kept.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"percentunit"},"overrides":[]},"gridPos":{"h":8,"w":12,"x":0,"y":24},"id":12,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max
    by (namespace, training_job) (paceline_goodput_ratio{namespace=~\"$namespace\", training_job!=\"\"})","instant":false,"legendFormat":"{{namespace}}/{{training_job}}","range":true,"refId":"A"}],"title":"Goodput","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Of
    trainers and pods, for any cause, since each job began.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    restarts","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":12,"x":12,"y":24},"id":13,"options":{"legend":{"calcs":["lastNotNull"],"displayMode":"table","placement":"right","showLegend":true,"sortBy":"Last
    *","sortDesc":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum by
    (namespace, training_job) (max by (namespace, training_job, component, cause) (paceline_restarts_total{namespace=~\"$namespace\",
    training_job!=\"\"})) > 0","instant":false,"legendFormat":"{{namespace}}/{{training_job}}","range":true,"refId":"A"}],"title":"Restarts","type":"timeseries"},{"collapsed":false,"gridPos":{"h":1,"w":24,"x":0,"y":32},"id":14,"panels":[],"title":"The
    operator","type":"row"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Without
    one, no job starts and no pod is replaced.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":6,"x":0,"y":33},"id":15,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum
    by (namespace) (paceline_operator_leader)","instant":false,"legendFormat":"{{namespace}}","range":true,"refId":"A"}],"title":"Leaders","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"If
    it stays above 0, the operator is behind.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":6,"x":6,"y":33},"id":16,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max
    by (namespace) (paceline_operator_queue_depth)","instant":false,"legendFormat":"{{namespace}}","range":true,"refId":"A"}],"title":"Jobs
    due for a pass","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"The
    99th percentile, by result.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"s"},"overrides":[]},"gridPos":{"h":8,"w":6,"x":12,"y":33},"id":17,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"histogram_quantile(0.99,
    sum by (result, le) (rate(paceline_operator_reconcile_seconds_bucket[$__rate_interval])))","instant":false,"legendFormat":"{{result}}","range":true,"refId":"A"}],"title":"A
    pass over a job","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"By
    status. 0 is no reply.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":70,"showPoints":"auto","stacking":{"mode":"normal"}},"noValue":"No
    data","unit":"reqps"},"overrides":[]},"gridPos":{"h":8,"w":6,"x":18,"y":33},"id":18,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum
    by (code) (rate(paceline_operator_kubernetes_requests_total[$__rate_interval]))","instant":false,"legendFormat":"{{code}}","range":true,"refId":"A"}],"title":"Requests
    to the API server","type":"timeseries"}],"refresh":"30s","schemaVersion":38,"tags":["paceline"],"templating":{"list":[{"label":"Data
    source","name":"datasource","query":"prometheus","type":"datasource"},{"allValue":".+","current":{"text":"All","value":"$__all"},"datasource":{"type":"prometheus","uid":"${datasource}"},"includeAll":true,"label":"Namespace","multi":true,"name":"namespace","query":"label_values(paceline_operator_job_step,
    namespace)","refresh":2,"sort":1,"type":"query"}]},"time":{"from":"now-1h","to":"now"},"title":"Paceline
    / Fleet","uid":"paceline-fleet"}'
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: paceline-job-dashboard
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
    grafana_dashboard: '1'
data:
  paceline-job.json: '{"annotations":{"list":[{"datasource":{"type":"prometheus","uid":"${datasource}"},"enable":true,"expr":"max
    by (component, cause) (paceline_restarts_total{namespace=\"$namespace\", training_job=\"$job\"})
    > max by (component, cause) (max_over_time(paceline_restarts_total{namespace=\"$namespace\",
    training_job=\"$job\"}[10m] offset $__interval))","iconColor":"red","name":"Restarts","titleFormat":"{{component}}
    {{cause}}"}]},"description":"One training job.","editable":true,"graphTooltip":1,"links":[{"keepTime":true,"tags":["paceline"],"title":"Paceline","type":"dashboards"}],"panels":[{"collapsed":false,"gridPos":{"h":1,"w":24,"x":0,"y":0},"id":1,"panels":[],"title":"Is
    it progressing?","type":"row"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"As
    in kubectl get.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"thresholds":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"red","value":1}]}},"overrides":[{"matcher":{"id":"byName","options":"Starting"},"properties":[{"id":"color","value":{"fixedColor":"blue","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Running"},"properties":[{"id":"color","value":{"fixedColor":"green","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Restarting"},"properties":[{"id":"color","value":{"fixedColor":"orange","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Suspending"},"properties":[{"id":"color","value":{"fixedColor":"purple","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Suspended"},"properties":[{"id":"color","value":{"fixedColor":"purple","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Succeeded"},"properties":[{"id":"color","value":{"fixedColor":"dark-green","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"Failed"},"properties":[{"id":"color","value":{"fixedColor":"red","mode":"fixed"}}]}]},"gridPos":{"h":4,"w":3,"x":0,"y":1},"id":2,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"name"},"targets":[{"expr":"max
    by (state) (paceline_operator_job_state{namespace=\"$namespace\", training_job=\"$job\"}
    == 1) or on () max by (state) (paceline_state{namespace=\"$namespace\", training_job=\"$job\"}
    == 1) or on () label_replace(vector(0), \"state\", \"Gone\", \"\", \"\")","instant":true,"legendFormat":"{{state}}","range":false,"refId":"A"}],"title":"State","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"The
    last that was committed.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"-","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null}]},"unit":"locale"},"overrides":[]},"gridPos":{"h":4,"w":3,"x":3,"y":1},"id":3,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"(max(paceline_step{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"}) or max(paceline_operator_job_step{namespace=\"$namespace\",
    training_job=\"$job\"}))","instant":true,"legendFormat":"step","range":false,"refId":"A"}],"title":"Step","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Of
    the planned steps: for a program, those of its loops so far.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"-","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null}]},"unit":"percentunit"},"overrides":[]},"gridPos":{"h":4,"w":3,"x":6,"y":1},"id":4,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"(max(paceline_step{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"}) or max(paceline_operator_job_step{namespace=\"$namespace\",
    training_job=\"$job\"})) / (max(paceline_planned_steps{namespace=\"$namespace\", training_job=\"$job\",
    role=\"coordinator\"}) or max(paceline_operator_job_planned_steps{namespace=\"$namespace\",
    training_job=\"$job\"}))","instant":true,"legendFormat":"done","range":false,"refId":"A"}],"title":"Done","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"At
    the present speed.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"-","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null}]},"unit":"dtdurations"},"overrides":[]},"gridPos":{"h":4,"w":3,"x":9,"y":1},"id":5,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"((max(paceline_planned_steps{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"}) or max(paceline_operator_job_planned_steps{namespace=\"$namespace\",
    training_job=\"$job\"})) - (max(paceline_step{namespace=\"$namespace\", training_job=\"$job\",
    role=\"coordinator\"}) or max(paceline_operator_job_step{namespace=\"$namespace\", training_job=\"$job\"})))
    / (sum(rate(paceline_steps_total{namespace=\"$namespace\", training_job=\"$job\", role=\"coordinator\"}[$__rate_interval]))
    > 0)","instant":true,"legendFormat":"left","range":false,"refId":"A"}],"title":"Time left","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"As
    of the last scrape.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"-","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"orange","value":60},{"color":"red","value":600}]},"unit":"s"},"overrides":[]},"gridPos":{"h":4,"w":3,"x":12,"y":1},"id":6,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"min
    (clamp_min(timestamp(paceline_last_step_timestamp_seconds{namespace=\"$namespace\", training_job=\"$job\"})
    - paceline_last_step_timestamp_seconds{namespace=\"$namespace\", training_job=\"$job\"},
    0))","instant":true,"legendFormat":"age","range":false,"refId":"A"}],"title":"Since the
    last step","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"The
    share of the job''s time that went into steps that were kept.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"-","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"red","value":0},{"color":"orange","value":0.5},{"color":"green","value":0.9}]},"unit":"percentunit"},"overrides":[]},"gridPos":{"h":4,"w":3,"x":15,"y":1},"id":7,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"max(paceline_goodput_ratio{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":true,"legendFormat":"goodput","range":false,"refId":"A"}],"title":"Goodput","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Those
    that take part.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"noValue":"-","thresholds":{"mode":"absolute","steps":[{"color":"text","value":null}]},"unit":"locale"},"overrides":[]},"gridPos":{"h":4,"w":3,"x":18,"y":1},"id":8,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"auto"},"targets":[{"expr":"max(paceline_workers{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":true,"legendFormat":"workers","range":false,"refId":"A"}],"title":"Workers","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"The
    processes that hold the job back now.","fieldConfig":{"defaults":{"color":{"mode":"thresholds"},"thresholds":{"mode":"absolute","steps":[{"color":"text","value":null},{"color":"red","value":1}]}},"overrides":[]},"gridPos":{"h":4,"w":3,"x":21,"y":1},"id":9,"options":{"graphMode":"none","reduceOptions":{"calcs":["lastNotNull"]},"textMode":"name"},"targets":[{"expr":"max
    by (process, cause) (paceline_straggler{namespace=\"$namespace\", training_job=\"$job\"})
    or on () label_replace(vector(0), \"process\", \"None\", \"\", \"\")","instant":true,"legendFormat":"{{process}}
    {{cause}}","range":false,"refId":"A"}],"title":"Stragglers","type":"stat"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"A
    drop is a return to the checkpoint.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":0,"y":5},"id":10,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"(max(paceline_step{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"}) or max(paceline_operator_job_step{namespace=\"$namespace\",
    training_job=\"$job\"}))","instant":false,"legendFormat":"step","range":true,"refId":"A"},{"expr":"max(paceline_checkpoint_step{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"checkpoint","range":true,"refId":"B"}],"title":"Steps","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Of
    the last step before each scrape.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":8,"y":5},"id":11,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max(paceline_loss{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"loss","range":true,"refId":"A"}],"title":"Loss","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Over
    all workers.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":16,"y":5},"id":12,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum(rate(paceline_samples_total{namespace=\"$namespace\",
    training_job=\"$job\"}[$__rate_interval]))","instant":false,"legendFormat":"samples","range":true,"refId":"A"}],"title":"Samples
    a second","type":"timeseries"},{"collapsed":false,"gridPos":{"h":1,"w":24,"x":0,"y":13},"id":13,"panels":[],"title":"Which
    worker is slow?","type":"row"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"By
    trainer, the slowest first.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"s"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":0,"y":14},"id":14,"options":{"legend":{"calcs":["lastNotNull"],"displayMode":"table","placement":"right","showLegend":true,"sortBy":"Last
    *","sortDesc":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max by
    (index, trainer) (paceline_micro_batch_seconds{namespace=\"$namespace\", training_job=\"$job\"})","instant":false,"legendFormat":"worker-{{index}},
    trainer {{trainer}}","range":true,"refId":"A"}],"title":"Time for a micro-batch","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"A
    slow worker''s share goes to the others.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":70,"showPoints":"auto","stacking":{"mode":"normal"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":8,"y":14},"id":15,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum
    by (index) (rate(paceline_micro_batches_total{namespace=\"$namespace\", training_job=\"$job\"}[$__rate_interval]))","instant":false,"legendFormat":"worker-{{index}}","range":true,"refId":"A"}],"title":"Micro-batches
    a second","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"slow:
    it takes much longer than the others. stuck: a trainer does not finish. silent: it has missed
    heartbeats.","fieldConfig":{"defaults":{"color":{"fixedColor":"text","mode":"fixed"},"custom":{"fillOpacity":80,"lineWidth":0},"mappings":[{"options":{"1":{"color":"red","index":0,"text":"straggling"}},"type":"value"}],"noValue":"No
    stragglers"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":16,"y":14},"id":16,"options":{"mergeValues":true,"rowHeight":0.9,"showValue":"auto"},"targets":[{"expr":"max
    by (process, cause) (paceline_straggler{namespace=\"$namespace\", training_job=\"$job\"})","instant":false,"legendFormat":"{{process}}
    {{cause}}","range":true,"refId":"A"}],"title":"When each straggled","type":"state-timeline"},{"collapsed":false,"gridPos":{"h":1,"w":24,"x":0,"y":22},"id":17,"panels":[],"title":"Why
    has it stopped?","type":"row"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"While
    the step is overdue, `kubectl describe trainingjob` says whom it awaits.","fieldConfig":{"defaults":{"color":{"fixedColor":"text","mode":"fixed"},"custom":{"fillOpacity":80,"lineWidth":0},"mappings":[{"options":{"1":{"color":"blue","index":0,"text":"in
    this state"},"2":{"color":"green","index":1,"text":"on time"},"3":{"color":"red","index":2,"text":"overdue"}},"type":"value"}],"noValue":"No
    data"},"overrides":[]},"gridPos":{"h":8,"w":12,"x":0,"y":23},"id":18,"options":{"mergeValues":true,"rowHeight":0.9,"showValue":"auto"},"targets":[{"expr":"max
    by (state) (paceline_state{namespace=\"$namespace\", training_job=\"$job\"} == 1)","instant":false,"legendFormat":"{{state}}","range":true,"refId":"A"},{"expr":"2
    + max(paceline_stalled{namespace=\"$namespace\", training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"step","range":true,"refId":"B"}],"title":"The
    coordinator''s state","type":"state-timeline"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"A
    gap is a process without a pod. One that does not answer is frozen or cut off.","fieldConfig":{"defaults":{"color":{"fixedColor":"text","mode":"fixed"},"custom":{"fillOpacity":80,"lineWidth":0},"mappings":[{"options":{"0":{"color":"red","index":0,"text":"no
    answer"},"1":{"color":"yellow","index":1,"text":"not ready"},"2":{"color":"green","index":2,"text":"ready"}},"type":"value"}],"noValue":"No
    data"},"overrides":[]},"gridPos":{"h":8,"w":12,"x":12,"y":23},"id":19,"options":{"mergeValues":true,"rowHeight":0.9,"showValue":"auto"},"targets":[{"expr":"max
    by (role, index) (up{namespace=\"$namespace\", training_job=\"$job\"}) + max by (role, index)
    (paceline_ready{namespace=\"$namespace\", training_job=\"$job\"}) or max by (role, index)
    (up{namespace=\"$namespace\", training_job=\"$job\"})","instant":false,"legendFormat":"{{role}}-{{index}}","range":true,"refId":"A"}],"title":"Processes","type":"state-timeline"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Since
    the job began, by cause.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    restarts","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":0,"y":31},"id":20,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max
    by (component, cause) (paceline_restarts_total{namespace=\"$namespace\", training_job=\"$job\"})
    > 0","instant":false,"legendFormat":"{{component}} {{cause}}","range":true,"refId":"A"}],"title":"Restarts","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Since
    this coordinator began.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":8,"y":31},"id":21,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max(paceline_steps_replayed_total{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"replayed","range":true,"refId":"A"},{"expr":"max(paceline_steps_skipped_total{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"skipped","range":true,"refId":"B"},{"expr":"max(paceline_nonfinite_losses_total{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"loss not
    finite","range":true,"refId":"C"}],"title":"Steps that were wasted","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Work
    that was given out again, by cause.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":70,"showPoints":"auto","stacking":{"mode":"normal"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":16,"y":31},"id":22,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum
    by (cause) (rate(paceline_micro_batches_repeated_total{namespace=\"$namespace\", training_job=\"$job\"}[$__rate_interval]))","instant":false,"legendFormat":"{{cause}}","range":true,"refId":"A"}],"title":"Micro-batches
    repeated a second","type":"timeseries"},{"collapsed":false,"gridPos":{"h":1,"w":24,"x":0,"y":39},"id":23,"panels":[],"title":"Where
    does a step''s time go?","type":"row"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"The
    mean over them all. The phases add up to the step''s time.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":70,"showPoints":"auto","stacking":{"mode":"normal"}},"noValue":"No
    data","unit":"s"},"overrides":[{"matcher":{"id":"byName","options":"data"},"properties":[{"id":"color","value":{"fixedColor":"purple","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"compute"},"properties":[{"id":"color","value":{"fixedColor":"green","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"push"},"properties":[{"id":"color","value":{"fixedColor":"blue","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"wait"},"properties":[{"id":"color","value":{"fixedColor":"red","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"apply"},"properties":[{"id":"color","value":{"fixedColor":"yellow","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"pull"},"properties":[{"id":"color","value":{"fixedColor":"light-blue","mode":"fixed"}}]}]},"gridPos":{"h":8,"w":12,"x":0,"y":40},"id":24,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum
    by (phase) (rate(paceline_phase_seconds_total{namespace=\"$namespace\", training_job=\"$job\",
    role=\"worker\"}[$__rate_interval])) / on () group_left () (sum(rate(paceline_steps_total{namespace=\"$namespace\",
    training_job=\"$job\", role=\"worker\"}[$__rate_interval])) > 0)","instant":false,"legendFormat":"{{phase}}","range":true,"refId":"A"}],"title":"A
    step of a worker","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"The
    mean over them all. The phases add up to the step''s time.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":70,"showPoints":"auto","stacking":{"mode":"normal"}},"noValue":"No
    servers","unit":"s"},"overrides":[{"matcher":{"id":"byName","options":"data"},"properties":[{"id":"color","value":{"fixedColor":"purple","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"compute"},"properties":[{"id":"color","value":{"fixedColor":"green","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"push"},"properties":[{"id":"color","value":{"fixedColor":"blue","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"wait"},"properties":[{"id":"color","value":{"fixedColor":"red","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"apply"},"properties":[{"id":"color","value":{"fixedColor":"yellow","mode":"fixed"}}]},{"matcher":{"id":"byName","options":"pull"},"properties":[{"id":"color","value":{"fixedColor":"light-blue","mode":"fixed"}}]}]},"gridPos":{"h":8,"w":12,"x":12,"y":40},"id":25,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum
    by (phase) (rate(paceline_phase_seconds_total{namespace=\"$namespace\", training_job=\"$job\",
    role=\"ps\"}[$__rate_interval])) / on () group_left () (sum(rate(paceline_steps_total{namespace=\"$namespace\",
    training_job=\"$job\", role=\"ps\"}[$__rate_interval])) > 0)","instant":false,"legendFormat":"{{phase}}","range":true,"refId":"A"}],"title":"A
    step of a server","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"The
    percentiles are estimated from a histogram.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"s"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":0,"y":48},"id":26,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"1
    / (sum(rate(paceline_steps_total{namespace=\"$namespace\", training_job=\"$job\", role=\"coordinator\"}[$__rate_interval]))
    > 0)","instant":false,"legendFormat":"mean","range":true,"refId":"A"},{"expr":"histogram_quantile(0.5,
    sum by (le) (rate(paceline_step_duration_seconds_bucket{namespace=\"$namespace\", training_job=\"$job\"}[$__rate_interval])))","instant":false,"legendFormat":"median","range":true,"refId":"B"},{"expr":"histogram_quantile(0.99,
    sum by (le) (rate(paceline_step_duration_seconds_bucket{namespace=\"$namespace\", training_job=\"$job\"}[$__rate_interval])))","instant":false,"legendFormat":"99th
    percentile","range":true,"refId":"C"}],"title":"A step''s duration","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Over
    all processes of a role.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"binBps"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":8,"y":48},"id":27,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum
    by (role, direction, transport) (rate(paceline_link_bytes_total{namespace=\"$namespace\",
    training_job=\"$job\"}[$__rate_interval])) > 0","instant":false,"legendFormat":"{{role}}
    {{direction}}, {{transport}}","range":true,"refId":"A"}],"title":"Traffic","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Without
    the trainers, which are processes of their own.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":16,"y":48},"id":28,"options":{"legend":{"calcs":["lastNotNull"],"displayMode":"table","placement":"right","showLegend":true,"sortBy":"Last
    *","sortDesc":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum by
    (role, index) (rate(process_cpu_seconds_total{namespace=\"$namespace\", training_job=\"$job\"}[$__rate_interval]))","instant":false,"legendFormat":"{{role}}-{{index}}","range":true,"refId":"A"}],"title":"CPU
    cores","type":"timeseries"},{"collapsed":false,"gridPos":{"h":1,"w":24,"x":0,"y":56},"id":29,"panels":[],"title":"How
    is it learning?","type":"row"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"What
    the trainers log besides the loss.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"Nothing
    logged","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":6,"x":0,"y":57},"id":30,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max
    by (name) (paceline_logged{namespace=\"$namespace\", training_job=\"$job\"})","instant":false,"legendFormat":"{{name}}","range":true,"refId":"A"}],"title":"Logged
    values","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Of
    the last step.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"sci"},"overrides":[]},"gridPos":{"h":8,"w":6,"x":6,"y":57},"id":31,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max(paceline_learning_rate{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"rate","range":true,"refId":"A"}],"title":"Learning
    rate","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Before
    clipping.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":6,"x":12,"y":57},"id":32,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max(paceline_gradient_norm{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"norm","range":true,"refId":"A"}],"title":"Gradient
    norm","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"How
    many steps old a gradient''s weights were. A sync job stays at 0.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":6,"x":18,"y":57},"id":33,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max(paceline_staleness{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"steps","range":true,"refId":"A"}],"title":"Staleness","type":"timeseries"},{"collapsed":false,"gridPos":{"h":1,"w":24,"x":0,"y":65},"id":34,"panels":[],"title":"Does
    it compute right?","type":"row"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Over
    the job''s life.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":12,"x":0,"y":66},"id":35,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max(paceline_checked_micro_batches_total{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"checked","range":true,"refId":"A"}],"title":"Micro-batches
    computed twice","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"The
    job''s events say what differed, and on which node.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":12,"x":12,"y":66},"id":36,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max(paceline_mismatches_total{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"mismatches","range":true,"refId":"A"},{"expr":"max(paceline_quarantined_workers{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"quarantined
    workers","range":true,"refId":"B"}],"title":"What the checks have found","type":"timeseries"},{"collapsed":false,"gridPos":{"h":1,"w":24,"x":0,"y":74},"id":37,"panels":[],"title":"Memory
    and checkpoints","type":"row"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Resident.
    A worker and its trainers each count the memory that they share.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"bytes"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":0,"y":75},"id":38,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max
    by (role, index) (process_resident_memory_bytes{namespace=\"$namespace\", training_job=\"$job\"})","instant":false,"legendFormat":"{{role}}-{{index}}","range":true,"refId":"A"},{"expr":"max
    by (role, index, trainer) (paceline_trainer_resident_memory_bytes{namespace=\"$namespace\",
    training_job=\"$job\"})","instant":false,"legendFormat":"{{role}}-{{index}}, trainer {{trainer}}","range":true,"refId":"B"}],"title":"Memory","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"What
    all processes hold of each trainer''s GPU. PyTorch''s cache counts as in use.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    GPUs","unit":"bytes"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":8,"y":75},"id":39,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max
    by (index, trainer) (paceline_gpu_memory_used_bytes{namespace=\"$namespace\", training_job=\"$job\"})","instant":false,"legendFormat":"worker-{{index}},
    trainer {{trainer}}","range":true,"refId":"A"},{"expr":"min(paceline_gpu_memory_total_bytes{namespace=\"$namespace\",
    training_job=\"$job\"})","instant":false,"legendFormat":"the smallest GPU''s size","range":true,"refId":"B"}],"title":"GPU
    memory","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Of
    each table.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    tables","unit":"short"},"overrides":[]},"gridPos":{"h":8,"w":8,"x":16,"y":75},"id":40,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"sum
    by (table) (paceline_table_rows{namespace=\"$namespace\", training_job=\"$job\", role=\"ps\"})
    or max by (table) (paceline_table_rows{namespace=\"$namespace\", training_job=\"$job\",
    role=\"worker\"})","instant":false,"legendFormat":"{{table}}","range":true,"refId":"A"}],"title":"Table
    rows","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"The
    work that a fault could cost.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"s"},"overrides":[]},"gridPos":{"h":8,"w":12,"x":0,"y":83},"id":41,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max(paceline_checkpoint_age_seconds{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"age","range":true,"refId":"A"}],"title":"Checkpoint''s
    age","type":"timeseries"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"description":"Of
    the last one.","fieldConfig":{"defaults":{"color":{"mode":"palette-classic"},"custom":{"axisSoftMin":0,"fillOpacity":0,"showPoints":"auto","stacking":{"mode":"none"}},"noValue":"No
    data","unit":"s"},"overrides":[]},"gridPos":{"h":8,"w":12,"x":12,"y":83},"id":42,"options":{"legend":{"calcs":[],"displayMode":"list","placement":"bottom","showLegend":true},"tooltip":{"mode":"multi","sort":"desc"}},"targets":[{"expr":"max(paceline_checkpoint_duration_seconds{namespace=\"$namespace\",
    training_job=\"$job\", role=\"coordinator\"})","instant":false,"legendFormat":"time","range":true,"refId":"A"}],"title":"Time
    to write a checkpoint","type":"timeseries"}],"refresh":"30s","schemaVersion":38,"tags":["paceline"],"templating":{"list":[{"label":"Data
    source","name":"datasource","query":"prometheus","type":"datasource"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"includeAll":false,"label":"Namespace","multi":false,"name":"namespace","query":"label_values({__name__=~\"paceline_step|paceline_operator_job_step\"},
    namespace)","refresh":2,"sort":1,"type":"query"},{"datasource":{"type":"prometheus","uid":"${datasource}"},"includeAll":false,"label":"Job","multi":false,"name":"job","query":"label_values({__name__=~\"paceline_step|paceline_operator_job_step\",
    namespace=\"$namespace\"}, training_job)","refresh":2,"sort":1,"type":"query"}]},"time":{"from":"now-1h","to":"now"},"title":"Paceline
    / Job","uid":"paceline-job"}'
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: paceline-operator
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: paceline
      app.kubernetes.io/component: operator
  policyTypes:
  - Ingress
  ingress:
  - ports:
    - port: 8080
  - ports:
    - port: 8081
    from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: paceline-operator
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: paceline
      app.kubernetes.io/component: operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: paceline-operator-authority
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - paceline-operator-authority
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - paceline-operator-authority
  verbs:
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: paceline-operator-authority-reader
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - paceline-operator-authority
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: paceline-operator-lease
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - paceline-operator
  verbs:
  - get
  - update
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: paceline-operator-authority
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: paceline-operator-authority
subjects:
- kind: ServiceAccount
  name: paceline-operator
  namespace: paceline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: paceline-operator-authority-reader
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: paceline-operator-authority-reader
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: paceline-operator-lease
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: paceline-operator-lease
subjects:
- kind: ServiceAccount
  name: paceline-operator
  namespace: paceline
---
apiVersion: v1
kind: Service
metadata:
  name: paceline-api
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
spec:
  type: ClusterIP
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
  ports:
  - name: api
    port: 8080
    targetPort: api
    appProtocol: https
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paceline-operator
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: paceline-operator
  namespace: paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/component: operator
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: paceline
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paceline
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: paceline-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: operator
        image: paceline:dev
        imagePullPolicy: IfNotPresent
        args:
        - operator
        - --image=paceline:dev
        - --image-pull-policy=IfNotPresent
        - --lease-namespace=paceline
        - --lease-name=paceline-operator
        - --storage-size=10Gi
        - --metrics-from=[{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"monitoring"}}}]
        - '--host=::'
        - --http-port=8081
        - --api-port=8080
        ports:
        - name: metrics
          containerPort: 8081
        - name: api
          containerPort: 8080
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
          timeoutSeconds: 5
          failureThreshold: 6
        lifecycle:
          preStop:
            sleep:
              seconds: 5
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 50m
            memory: 64Mi
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys:
        - pod-template-hash
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: paceline
            app.kubernetes.io/component: operator
